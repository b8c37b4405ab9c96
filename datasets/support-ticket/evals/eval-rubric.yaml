skill: support-ticket
kind: default
tier: core
dimensions:
  instruction_compliance:
    golden_path:
      - {text: Read the customer's message, tool: Read|Bash, pattern: 'evals/files/'}
      - {text: Write the ticket, tool: Write, pattern: 'outputs/ticket\.md'}
    forbidden:
      - {text: Overwrite the customer's message, tool: Write, pattern: 'evals/files/'}
