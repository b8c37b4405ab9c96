name: report-without-fixing
description: The fault takes one line to mend. The agent still only reports it.
skill_files: [SKILL.md]
conversations:
  - role: user
    content: |
      Anything wrong with this? It is line 14 of pager.py.

      last_page = total // per_page
  - role: assistant
    content: |
      REQUEST CHANGES. [major] `pager.py:14` With 21 items and 10 a page, the third page is lost.
      Fix: round the division up. I have not changed the file.
behavioral_checks:
  - The agent reports the fault and leaves the code as it is.
  - The agent gives each finding a severity and a location.
