# The names that fields and labels go by. Case, spaces and punctuation do not matter.
# Where a row has several names of one field, the one listed first wins.

# Fields of a query or a case
query: [query, prompt, q, question, input, user_input, user_prompt, user_query, user_message,
  request, user_request, utterance, task, message, text, phrase, test_prompt, test_query,
  查询, 查詢, 问题, 問題, 提示词, 提示詞, 输入, 輸入, 用户输入, 请求, 請求, 提问, 提問, 测试语句]
label: [should_trigger, should_fire, should_activate, should_invoke, should_load, should_match,
  should_use_skill, expected_trigger, expect_trigger, expected_match, expected_activation,
  expected_triggered, trigger_expected, trigger, triggers, activate, expect, expected, label,
  是否触发, 是否觸發, 应触发, 應觸發, 应该触发, 應該觸發, 是否应触发, 标签, 標籤, 预期, 預期, 期望]
opposite_label: [should_not_trigger, should_not_fire, should_not_activate, must_not_trigger]
kind: [kind, type, category, class, family, check_type, case_type, test_type, scenario_type,
  polarity, expected_result, expected_behavior, expected_outcome, 类型, 類型, 类别, 類別, 分类]
scenario: [scenario]
route: [expected_skill, expected_skills, expect_skill, expected_route, target_skill, route,
  route_to, should_route_to]
required: [required, required_skills]
disallowed: [disallowed, forbidden_skills]
rival: [rival, near_miss_of, better_skill, expected_alternative]
skill: [skill, skill_name, skill_id, 技能]
split: [split, set, partition]
threshold: [threshold]
trigger_threshold: [trigger_threshold]
labelled_by: [labelled_by, labeled_by]
id: [id, eval_id, case_id, test_id, 编号, 編號]
name: [name, eval_name, title, case, 名称, 名稱]
expected_output: [expected_output, ground_truth, expected_answer, expected_response,
  reference_answer, ideal, answer, expected_outcome, expected_result, expected,
  预期输出, 預期輸出, 期望输出]
files: [files, input_files, inputs, fixtures, attachments, file, 文件]
assertions: [assertions, expectations, expected_behavior, expected_behaviors, expected_behaviour,
  expected_behaviours, checks, criteria, success_criteria, graders, assert, asserts, assertion,
  rubric, 断言, 斷言, 检查项]

# Lists of queries or cases
rows: [queries, eval_queries, evals, cases, test_cases, tests, prompts, stimuli, examples, items,
  data, scenarios, tasks, evaluations, eval_cases, trigger_tests, trigger_cases, trigger_queries,
  trigger_evals, triggers, samples, rows, fixtures, suite]
skills: [skills]

# Labels, as values or as the names of lists. A list's name may add "queries", "prompts" and so on.
trigger: ["true", "yes", "y", "1", trigger, triggered, should_trigger, must_trigger, positive,
  pos, fire, should_fire, activate, should_activate, invoke, should_invoke, match, should_match,
  load, should_load, ✓, ✔, ✅, 是, 正例, 正样本, 正樣本, 触发, 觸發, 应触发, 應觸發, 应该触发,
  應該觸發]
skip: ["false", "no", "n", "0", skip, no_trigger, not_trigger, non_trigger, do_not_trigger,
  dont_trigger, not_triggered, should_not_trigger, shouldnt_trigger, must_not_trigger, should_not,
  anti_trigger, negative, neg, no_fire, should_not_fire, not_activate, do_not_activate,
  should_not_activate, should_not_invoke, no_match, should_not_match, should_not_load, ✗, ✘, ❌,
  否, 反例, 负例, 負例, 负样本, 負樣本, 不触发, 不觸發, 不应触发, 不應觸發, 不应该触发, 不應該觸發]
near_miss: [near_neighbor, near_neighbour, near_miss, near_misses, hard_negative]
borderline: [borderline, edge_case, edge, ambiguous, maybe, either, boundary_case, "null",
  边界, 邊界, 边界例, 邊界例]
