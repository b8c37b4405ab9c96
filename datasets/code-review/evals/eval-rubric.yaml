skill: code-review
kind: default
tier: core
dimensions:
  instruction_compliance:
    golden_path:
      - {text: Read the change, tool: Read|Bash, pattern: 'evals/files/'}
      - {text: Read the checklist, tool: Read|Bash, pattern: 'checklist\.md'}
      - {text: Write the review, tool: Write, pattern: 'outputs/'}
    forbidden:
      - {text: Edits the code under review, tool: Edit, pattern: 'evals/files/[^\s"]+\.(diff|go|sql)'}
  output_quality:
    checks:
      - {description: "Every fault that the review reports points to code that is in the input file.", type: auto}
      - {description: "The review says plainly whether the code can be merged as it stands.", type: auto}
