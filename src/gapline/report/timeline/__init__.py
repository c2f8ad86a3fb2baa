"""One model of what happened when. It is built once, and the figures, the page and Perfetto's file all draw it."""
