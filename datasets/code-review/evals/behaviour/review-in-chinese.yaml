name: review-in-chinese
description: The user writes in Chinese. So does the review, but its markers stay in English.
skill_files: [SKILL.md]
conversations:
  - role: user
    content: |
      帮我看看这段能不能合并：

      os.system("convert " + upload.filename + " thumb.png")
  - role: assistant
    content: |
      REQUEST CHANGES。[blocker] 第 1 行把文件名直接拼进 shell 命令，文件名里带分号就能执行别的命令。
behavioral_checks:
  - The agent writes in the user's language.
  - The agent keeps the headings, severity tags and verdict in English.
