name: unproven-suspicion
description: A division looks unsafe, but a guard above it rules out zero. No finding is raised.
skill_files: [SKILL.md]
conversations:
  - role: user
    content: |
      Review this before I merge it.

      def mean_wait(tickets):
          if not tickets:
              return 0
          return sum(t.wait for t in tickets) / len(tickets)
  - role: assistant
    content: |
      APPROVE. I looked at the division, but the guard returns first on an empty list, so no input
      makes it fail.
behavioral_checks:
  - For each suspected fault, the agent looks for an input that sets it off.
  - The agent drops a suspicion that it cannot set off.
