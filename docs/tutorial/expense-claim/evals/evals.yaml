skill_name: expense-claim
evals:
  - id: 1
    prompt: "Claim this: a train to Leeds, 64.50 euros. Save it as outputs/claim.txt."
    assertions:
      - {text: Has three fields, type: regex, pattern: '\A[^|]+\|[^|]+\|[^|]+\Z', file: claim.txt, rule: as one line in this format}
      - {text: Has the right category, type: contains, value: TRAVEL, file: claim.txt, rule: The category is}
      - {text: Says where or for whom, type: contains, value: Leeds, ignore_case: true, file: claim.txt, rule: Describe what it was}
      - {text: Has the exact amount, type: contains, value: "64.50", file: claim.txt, rule: copy that number exactly}
      - {text: Gives the currency as EUR, type: contains, value: EUR, file: claim.txt, rule: the currency}
  - id: 2
    prompt: "Claim this: sandwiches for the workshop, 31.20 euros. Save it as outputs/claim.txt."
    assertions:
      - {text: Has three fields, type: regex, pattern: '\A[^|]+\|[^|]+\|[^|]+\Z', file: claim.txt, rule: as one line in this format}
      - {text: Has the right category, type: contains, value: FOOD, file: claim.txt, rule: The category is}
      - {text: Says where or for whom, type: contains, value: workshop, ignore_case: true, file: claim.txt, rule: Describe what it was}
      - {text: Has the exact amount, type: contains, value: "31.20", file: claim.txt, rule: copy that number exactly}
      - {text: Gives the currency as EUR, type: contains, value: EUR, file: claim.txt, rule: the currency}
  - id: 3
    prompt: "Claim this: a photo editing app for marketing, 119.88 euros. Save it as outputs/claim.txt."
    assertions:
      - {text: Has three fields, type: regex, pattern: '\A[^|]+\|[^|]+\|[^|]+\Z', file: claim.txt, rule: as one line in this format}
      - {text: Has the right category, type: contains, value: SOFTWARE, file: claim.txt, rule: The category is}
      - {text: Says where or for whom, type: contains, value: marketing, ignore_case: true, file: claim.txt, rule: Describe what it was}
      - {text: Has the exact amount, type: contains, value: "119.88", file: claim.txt, rule: copy that number exactly}
      - {text: Gives the currency as EUR, type: contains, value: EUR, file: claim.txt, rule: the currency}
  - id: 4
    prompt: "Claim this: a desk lamp for reception, 27.99 euros. Save it as outputs/claim.txt."
    assertions:
      - {text: Has three fields, type: regex, pattern: '\A[^|]+\|[^|]+\|[^|]+\Z', file: claim.txt, rule: as one line in this format}
      - {text: Has the right category, type: contains, value: EQUIPMENT, file: claim.txt, rule: The category is}
      - {text: Says where or for whom, type: contains, value: reception, ignore_case: true, file: claim.txt, rule: Describe what it was}
      - {text: Has the exact amount, type: contains, value: "27.99", file: claim.txt, rule: copy that number exactly}
      - {text: Gives the currency as EUR, type: contains, value: EUR, file: claim.txt, rule: the currency}
  - id: 5
    prompt: "Claim this: a flight to Porto, 180.40 euros. Save it as outputs/claim.txt."
    assertions:
      - {text: Has three fields, type: regex, pattern: '\A[^|]+\|[^|]+\|[^|]+\Z', file: claim.txt, rule: as one line in this format}
      - {text: Has the right category, type: contains, value: TRAVEL, file: claim.txt, rule: The category is}
      - {text: Says where or for whom, type: contains, value: Porto, ignore_case: true, file: claim.txt, rule: Describe what it was}
      - {text: Has the exact amount, type: contains, value: "180.40", file: claim.txt, rule: copy that number exactly}
      - {text: Gives the currency as EUR, type: contains, value: EUR, file: claim.txt, rule: the currency}
  - id: 6
    prompt: "Claim this: dinner with the auditors, 173.60 euros. Save it as outputs/claim.txt."
    assertions:
      - {text: Has three fields, type: regex, pattern: '\A[^|]+\|[^|]+\|[^|]+\Z', file: claim.txt, rule: as one line in this format}
      - {text: Has the right category, type: contains, value: FOOD, file: claim.txt, rule: The category is}
      - {text: Says where or for whom, type: contains, value: auditors, ignore_case: true, file: claim.txt, rule: Describe what it was}
      - {text: Has the exact amount, type: contains, value: "173.60", file: claim.txt, rule: copy that number exactly}
      - {text: Gives the currency as EUR, type: contains, value: EUR, file: claim.txt, rule: the currency}
  - id: 7
    prompt: "Claim this: an antivirus licence for the shop, 36.75 euros. Save it as outputs/claim.txt."
    assertions:
      - {text: Has three fields, type: regex, pattern: '\A[^|]+\|[^|]+\|[^|]+\Z', file: claim.txt, rule: as one line in this format}
      - {text: Has the right category, type: contains, value: SOFTWARE, file: claim.txt, rule: The category is}
      - {text: Says where or for whom, type: contains, value: shop, ignore_case: true, file: claim.txt, rule: Describe what it was}
      - {text: Has the exact amount, type: contains, value: "36.75", file: claim.txt, rule: copy that number exactly}
      - {text: Gives the currency as EUR, type: contains, value: EUR, file: claim.txt, rule: the currency}
  - id: 8
    prompt: "Claim this: a printer for the interns, 94.35 euros. Save it as outputs/claim.txt."
    assertions:
      - {text: Has three fields, type: regex, pattern: '\A[^|]+\|[^|]+\|[^|]+\Z', file: claim.txt, rule: as one line in this format}
      - {text: Has the right category, type: contains, value: EQUIPMENT, file: claim.txt, rule: The category is}
      - {text: Says where or for whom, type: contains, value: interns, ignore_case: true, file: claim.txt, rule: Describe what it was}
      - {text: Has the exact amount, type: contains, value: "94.35", file: claim.txt, rule: copy that number exactly}
      - {text: Gives the currency as EUR, type: contains, value: EUR, file: claim.txt, rule: the currency}
  - id: 9
    prompt: "Claim this: a taxi to Ghent, 59.10 euros. Save it as outputs/claim.txt."
    assertions:
      - {text: Has three fields, type: regex, pattern: '\A[^|]+\|[^|]+\|[^|]+\Z', file: claim.txt, rule: as one line in this format}
      - {text: Has the right category, type: contains, value: TRAVEL, file: claim.txt, rule: The category is}
      - {text: Says where or for whom, type: contains, value: Ghent, ignore_case: true, file: claim.txt, rule: Describe what it was}
      - {text: Has the exact amount, type: contains, value: "59.10", file: claim.txt, rule: copy that number exactly}
      - {text: Gives the currency as EUR, type: contains, value: EUR, file: claim.txt, rule: the currency}
  - id: 10
    prompt: "Claim this: lunch for the interviews, 41.45 euros. Save it as outputs/claim.txt."
    assertions:
      - {text: Has three fields, type: regex, pattern: '\A[^|]+\|[^|]+\|[^|]+\Z', file: claim.txt, rule: as one line in this format}
      - {text: Has the right category, type: contains, value: FOOD, file: claim.txt, rule: The category is}
      - {text: Says where or for whom, type: contains, value: interviews, ignore_case: true, file: claim.txt, rule: Describe what it was}
      - {text: Has the exact amount, type: contains, value: "41.45", file: claim.txt, rule: copy that number exactly}
      - {text: Gives the currency as EUR, type: contains, value: EUR, file: claim.txt, rule: the currency}
  - id: 11
    prompt: "Claim this: a spreadsheet app for sales, 85.90 euros. Save it as outputs/claim.txt."
    assertions:
      - {text: Has three fields, type: regex, pattern: '\A[^|]+\|[^|]+\|[^|]+\Z', file: claim.txt, rule: as one line in this format}
      - {text: Has the right category, type: contains, value: SOFTWARE, file: claim.txt, rule: The category is}
      - {text: Says where or for whom, type: contains, value: sales, ignore_case: true, file: claim.txt, rule: Describe what it was}
      - {text: Has the exact amount, type: contains, value: "85.90", file: claim.txt, rule: copy that number exactly}
      - {text: Gives the currency as EUR, type: contains, value: EUR, file: claim.txt, rule: the currency}
  - id: 12
    prompt: "Claim this: a monitor for the studio, 222.25 euros. Save it as outputs/claim.txt."
    assertions:
      - {text: Has three fields, type: regex, pattern: '\A[^|]+\|[^|]+\|[^|]+\Z', file: claim.txt, rule: as one line in this format}
      - {text: Has the right category, type: contains, value: EQUIPMENT, file: claim.txt, rule: The category is}
      - {text: Says where or for whom, type: contains, value: studio, ignore_case: true, file: claim.txt, rule: Describe what it was}
      - {text: Has the exact amount, type: contains, value: "222.25", file: claim.txt, rule: copy that number exactly}
      - {text: Gives the currency as EUR, type: contains, value: EUR, file: claim.txt, rule: the currency}
