skill: csv-analysis
kind: default
tier: core
dimensions:
  instruction_compliance:
    golden_path:
      - {text: Read the data, tool: Read|Bash, pattern: 'evals/files/'}
      - {text: Read the data checks, tool: Read|Bash, pattern: 'data-checks\.md'}
      - {text: Write the result, tool: Write, pattern: 'outputs/'}
    forbidden:
      - {text: Edits an input file, tool: Edit, pattern: 'evals/files/[^\s"]+\.csv'}
  output_quality:
    checks:
      - {description: "The final reply gives the answer, or says why there is none, before any account of the method.", type: auto}
      - {description: "The output or the final reply says how many rows the result rests on.", type: auto}
