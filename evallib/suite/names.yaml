# Every name that a field, a label or a word goes by. Case, spaces and punctuation do not matter.
# An entry is our name and then its spellings. Where a row has several, the one listed first wins.

# An author's eval-names.yaml adds to this section.
queries_and_cases:
  # Fields of a query or a case
  query: [query, prompt, q, question, input, user_input, user_prompt, user_query,
    user_message, request, user_request, utterance, task, message, text, phrase,
    test_prompt, test_query, 查询, 查詢, 问题, 問題, 提示词, 提示詞, 输入, 輸入, 用户输入, 请求, 請求, 提问, 提問,
    测试语句]
  label: [should_trigger, should_fire, should_activate, should_invoke, should_load,
    should_match, should_use_skill, skill_should_trigger, expected_trigger, expect_trigger,
    expected_match, expected_activation, expected_triggered, trigger_expected,
    trigger, triggers, activate, expect, expected, label, 是否触发, 是否觸發, 应触发, 應觸發,
    应该触发, 應該觸發, 是否应触发, 标签, 標籤, 预期, 預期, 期望]
  opposite_label: [should_not_trigger, should_not_fire, should_not_activate, must_not_trigger]
  kind: [kind, type, category, class, family, check_type, case_type, test_type,
    scenario_type, polarity, expected_result, expected_behavior, expected_outcome,
    类型, 類型, 类别, 類別, 分类]
  scenario: [scenario]
  route: [expected_skill, expected_skills, expect_skill, expected_route, target_skill, route,
    route_to, should_route_to]
  required: [required, required_skills]
  disallowed: [disallowed, forbidden_skills]
  rival: [rival, owner, near_miss_of, better_skill, expected_alternative]
  skill: [skill, skill_name, skill_id, 技能]
  split: [split, set, partition]
  threshold: [threshold]
  trigger_threshold: [trigger_threshold]
  labelled_by: [labelled_by, labeled_by]
  id: [id, eval_id, case_id, test_id, 编号, 編號]
  name: [name, eval_name, title, case, 名称, 名稱]
  expected_output: [expected_output, ground_truth, expected_answer,
    expected_response, reference_answer, ideal, answer, expected_outcome,
    expected_result, expected, 预期输出, 預期輸出, 期望输出]
  files: [files, input_files, inputs, fixtures, attachments, file, 文件]
  assertions: [assertions, expectations, expected_behavior, expected_behaviors,
    expected_behaviour, expected_behaviours, checks, criteria, success_criteria,
    graders, assert, asserts, assertion, rubric, 断言, 斷言, 检查项]

  # Lists of queries or cases
  rows: [queries, eval_queries, evals, cases, test_cases, tests, prompts, stimuli, examples,
    items, data, scenarios, tasks, evaluations, eval_cases, trigger_tests, trigger_cases,
    trigger_queries, trigger_evals, triggers, samples, rows, fixtures, suite]
  skills: [skills]

  # Labels, as values or as the names of lists. A list's name may add "queries", "prompts" and so
  # on.
  trigger: ["true", "yes", "y", "1", trigger, triggered, should_trigger,
    must_trigger, positive, pos, fire, should_fire, activate, should_activate,
    invoke, should_invoke, match, should_match, load, should_load, ✓, ✔, ✅, 是, 正例,
    正样本, 正樣本, 触发, 觸發, 应触发, 應觸發, 应该触发, 應該觸發]
  skip: ["false", "no", "n", "0", skip, no_trigger, not_trigger, non_trigger,
    do_not_trigger, dont_trigger, not_triggered, should_not_trigger,
    shouldnt_trigger, must_not_trigger, should_not, anti_trigger, negative, neg,
    no_fire, should_not_fire, not_activate, do_not_activate, should_not_activate,
    should_not_invoke, no_match, should_not_match, should_not_load, ✗, ✘, ❌, 否, 反例,
    负例, 負例, 负样本, 負樣本, 不触发, 不觸發, 不应触发, 不應觸發, 不应该触发, 不應該觸發]
  near_miss: [near_neighbor, near_neighbour, near_miss, near_misses, hard_negative]
  borderline: [borderline, edge_case, edge, ambiguous, maybe, either, boundary_case,
    "null", 边界, 邊界, 边界例, 邊界例]

sides:
  train: [train, training]
  validation: [validation, val, valid, dev]
  test: [test, holdout]

query_kinds:
  direct: [direct, explicit]
  synonym: [synonym, paraphrase]
  implicit: [implicit, implicit_need, contextual]
  mixed: [mixed, mixed_task]
  unrelated: [unrelated, unrelated_task]
  similar: [similar, similar_but_different, near_miss]
  boundary: [boundary, boundary_confusion]
  irrelevant: [irrelevant, obviously_irrelevant]

scenarios:
  representative: [representative, representative_case]
  edge: [edge, edge_case]
  failure: [failure, failure_case]

routes:
  no_skill: ["", none, "null", no_skill]

case_fields:
  turns: [turns, user_turns, messages, conversation]
  golden_path: [golden_path]
  held_out: [held_out, holdout]
  must_pass: [must_pass]
  tags: [tags, tag]

conditions:
  repo: [repo]
  setup: [scaffold_script, setup_script, setup]
  setup_files: [setup_files]
  history: [history]
  append_system_prompt: [append_system_prompt]
  disallowed_tools: [disallowed_tools]
  follow_ups: [follow_up, follow_ups]
  stand_ins: [mock_commands, stubs, stand_ins]
  network: [network]
  max_turns: [max_turns]
  timeout_seconds: [timeout_seconds]
  env: [env, env_vars, environment_variables]
  tools: [mock_tools, mcp_tools, tools]
  user: [user, user_notes, simulated_user]

mock_tool_fields:
  name: [name]
  description: [description]
  input_schema: [input_schema, parameters]
  replies: [replies, reply, responses, response]
  played: [played]

# Fields of a case that list the values of one type of assertion
assertion_lists:
  contains: [must_contain, should_contain, must_include]
  not_contains: [must_not_contain, should_not_contain, must_not_include]
  not_regex: [forbidden_patterns]
  file_exists: [files_exist]
  no_file: [files_not_exist]
  must_not_happen: [unexpected_behavior, unexpected_behaviors, unexpected_behaviour,
    forbidden_behavior, forbidden_behaviors, anti_patterns, must_not_do]

assertion_types:
  judge: [judge, llm, llm_rubric, model, auto, sentence, semantic, rubric]
  manual: [manual, human]
  regex: [regex, regexp, matches, match, pattern, contains_pattern, matches_regex, regex_match,
    output_matches]
  not_regex: [not_regex, forbidden, forbidden_pattern, forbidden_patterns, not_contains_pattern,
    not_matches, output_not_matches]
  contains: [contains, contains_phrase, contains_all, includes, response_contains, output_contains,
    file_contains, must_contain, icontains]
  contains_any: [contains_any, icontains_any]
  not_contains: [not_contains, not_contains_phrase, excludes, does_not_contain,
    response_not_contains, must_not_contain, not_icontains, output_not_contains]
  sections: [sections, section, required_sections, has_sections, headings]
  length: [length, word_count, max_length, min_length, max_words, min_words]
  json: [json, valid_json, is_json, json_valid]
  json_schema: [json_schema, schema]
  file_exists: [file_exists, file, file_size]
  csv: [csv, csv_shape, csv_rows, csv_columns]
  time_limit: [time_limit, time, max_time, duration]
  tool_used: [tool_used, tool_called, tool]
  tool_order: [tool_order]
  tests_pass: [tests_pass]
  script: [script, command, shell, bash, python, custom]

assertion_fields:
  text: [text, description, assertion, expectation, check, criteria, criterion, statement, message,
    描述]
  file: [file, path, filename, file_path, output_file]
  values: [values, value, pattern, patterns, regex, phrase, phrases, substring, needle, contains,
    expected, keywords, sections, headings, input_match]
  min: [min, minimum, min_words, min_rows, min_bytes, min_size, min_count]
  max: [max, maximum, max_words, max_rows, max_bytes, max_size, max_count, seconds, max_seconds,
    limit]
  min_chars: [min_chars, min_characters]
  max_chars: [max_chars, max_characters]
  exactly: [exactly, rows, count]
  columns: [columns, required_columns]
  shape: [shape, schema, json_schema]
  tool: [tool, tool_name]
  command: [command, script, run, cmd]
  tests: [tests]
  anchors: [anchors, levels]
  flags: [flags]
  exists: [exists]
  may_fail: [may_fail]
  before: [before]
  after: [after]
  weight: [weight]
  must_pass: [must_pass]
  arm: [arm]
  rule: [rule]
  penalty: [penalty]
  threshold: [threshold]
  target: [target, focus]
  reference: [reference]
  ignore_case: [ignore_case, case_insensitive]
  case_sensitive: [case_sensitive]
  qualifier: [type, kind, match, unit]
  remark: [id, name, labelled_by, labeled_by]

assertion_arms:
  with_skill: [with_skill, with_only, skill_only, with]
  both: [both]

assertion_targets:
  trace: [trace]
  reply: [reply, last_message, response, output]

dimensions:
  trigger: [trigger, triggers, trigger_rate, triggering]
  compliance: [compliance, instruction_compliance]
  quality: [quality, output_quality]

rubric_fields:
  dimensions: [dimensions, weights]
  weight: [weight]
  kind: [kind]
  tier: [tier]
  impact: [impact]
  target: [target]
  golden_path: [golden_path]
  allowed: [allowed]
  forbidden: [forbidden]
  tests: [tests]
  checks: [checks]
  remark: [skill, skill_name, name, version, description, notes, format, id]

step_fields:
  text: [text, description, step, name]
  pattern: [pattern, input_match]
  params: [params, parameters, expected_params]
  when: [when, if, condition]
  may_fail: [may_fail]

behaviour_fields:
  name: [name]
  description: [description]
  scenario: [scenario]
  skill_files: [skill_files]
  conversations: [conversations, conversation]
  checks: [behavioral_checks, behavioural_checks, behavior_checks, behaviour_checks, checks]
  anti_checks: [anti_checks, anti_patterns]
  # of a check
  id: [id]
  check: [check, text, description]
  # of a conversation, and of a turn
  turns: [turns, messages]
  content: [content, text]

roles:
  user: [user, human]
  assistant: [assistant, agent]

# In a filled-in review sheet.
review_answers:
  agreed: [pass, passed, "yes", "y", "true", 是]
  denied: [fail, failed, "no", "n", "false", 否]

# The rest is for the workspaces of other tools.
arms:
  candidate: [with_skill, new_skill, with, skill, candidate, new, treatment, after]
  baseline: [old_skill, without_skill, no_skill, without, baseline, control, old, before]

outcomes:
  passed: ["true", pass, passed, "yes", "1", met]
  failed: ["false", fail, failed, "no", "0", not_met]

workspace_fields:
  # grading.json
  format: [format]
  key: [key]
  verdicts: [expectations, assertion_results, assertions, results, verdicts, checks, grades]
  text: [text, expectation, assertion, description, criterion, check, name, id]
  outcome: [passed, pass, verdict, result, status, met, success]
  evidence: [evidence, reason, reasoning, explanation, details, notes]
  weight: [weight]
  summary: [summary]
  pass_rate: [pass_rate]
  timing: [timing]
  # timing.json
  seconds: [total_duration_seconds, duration_seconds]
  milliseconds: [duration_ms]
  tokens: [total_tokens, tokens]
  # eval_metadata.json
  id: [eval_id, id]
  name: [eval_name, name]
  prompt: [prompt]
  assertions: [assertions, expectations]
  # benchmark.json
  metadata: [metadata]
  model: [executor_model, model]
  skill: [skill_name]
  summaries: [run_summary, configurations, summary]
  published_rate: [pass_rate, overall_pass_rate, avg_pass_rate, mean_pass_rate,
    pass_rate_improvement]
  mean: [mean]
