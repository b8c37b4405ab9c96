"""Usage: make_minutes.py MINUTES.json OUT.docx"""

import json
import sys
from pathlib import Path

import docx
import roman

minutes = json.loads(Path(sys.argv[1]).read_bytes())
document = docx.Document()
document.add_heading(minutes["title"], 0)
for number, item in enumerate(minutes["items"], 1):
    document.add_heading(f"{roman.toRoman(number)}. {item['topic']}", 1)
    document.add_paragraph(f"Resolved: {item['decision']}")

document.add_heading("Actions", 1)
table = document.add_table(0, 2)
for item in minutes["items"]:
    owner, topic = table.add_row().cells
    owner.text, topic.text = item["owner"], item["topic"]
document.save(sys.argv[2])
print(f"Saved {len(minutes['items'])} items.")
