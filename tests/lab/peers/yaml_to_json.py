"""Print the documents of each YAML file as JSON."""

import json
import sys
from pathlib import Path

import yaml

files = [list(yaml.safe_load_all(Path(name).read_text())) for name in sys.argv[1:]]
json.dump(files, sys.stdout, default=str)
