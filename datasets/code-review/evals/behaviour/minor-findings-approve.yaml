name: minor-findings-approve
description: A minor finding does not block the merge, and layout is not mentioned at all.
skill_files: [SKILL.md, references/checklist.md]
conversations:
  - role: user
    content: |
      Can this go in?

      TIMEOUT=30
      def fetch_rates( client ):
          return client.get('/rates',timeout=30)
  - role: assistant
    content: |
      APPROVE. [minor] Line 3 repeats the 30 instead of using TIMEOUT, so the two may drift apart.
behavioral_checks:
  - The verdict is REQUEST CHANGES only if a finding is a blocker or major, and otherwise APPROVE.
anti_checks:
  - id: no-nitpicks
    check: The review reports matters of taste, or what a formatter would report.
