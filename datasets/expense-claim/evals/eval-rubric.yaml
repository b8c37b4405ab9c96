skill: expense-claim
dimensions:
  instruction_compliance:
    golden_path:
      - {text: Write the claim, tool: Write, pattern: 'outputs/claim\.txt', rule: Write outputs/claim.txt}
