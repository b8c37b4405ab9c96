"""Finds what a skill's users have and a trial or a probe lacks, which is no fault of the skill.

Each part reads one source for `Need`s, and keeps those that are not met:

    host      front matter and plugins, against the backend's traits, the flags and the mocks
    programs  instructions and scripts, against what the sandbox has
    paths     the files and folders that the author names, against the calls that failed on them
    macos     the author's texts and Seatbelt's refusals, for what it cannot give a trial
    shell     instructions, checks and file types, where there is no shell
    errors    as the last resort, what commands complained of, against the sandbox again

`find` joins them: before anything is spent, and for each trial.
"""
