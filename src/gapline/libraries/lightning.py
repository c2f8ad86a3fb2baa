"""Lightning, under either of its package names."""

from gapline.libraries import Library

FRAMES = r"^(?:pytorch_)?lightning\w*/"
LOGGING = r"lightning\w*/(?:pytorch/)?(?:core/module\.py:(?:\w+\.)?log(?:_dict)?$|trainer/connectors/logger_connector/)"
MOVING_A_BATCH = r"lightning\w*/.*:(?:\w+\.)?move_data_to_device$"

LIBRARY = Library("lightning", "Lightning", logging=LOGGING)
