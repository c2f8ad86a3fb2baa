"""From the reports and exports of Nsight Systems to the tidy tables."""

NAMES = r"(?!tables\.|history\.).*\.(nsys-rep|qdrep|sqlite|sqlite\.xz)"


def recognises(opening: bytes) -> bool:
    is_export = opening.startswith(b"SQLite format 3\0") and b"StringIds" in opening
    return is_export or (opening.startswith(b"NVIDIA ") and b"Report" in opening[:100])
