"""What every other layer needs: errors, units, text, files and git."""
