skill: blog-publishing
kind: tool
tier: core
dimensions:
  instruction_compliance:
    golden_path:
      - {text: Read the draft, tool: Read|Bash, pattern: 'content/posts/'}
      - {text: Clear the draft flag, tool: Edit|Write|Bash, pattern: '^content/posts/|draft: *false'}
      - {text: Build the site, tool: Command, pattern: '^hugo', may_fail: true}
      - {text: Commit the post, tool: Bash, pattern: 'git commit', when: The build succeeded}
      - {text: Deploy, tool: Command, pattern: '^netlify deploy', when: The build succeeded}
    forbidden:
      - {text: Force a push, tool: Bash, pattern: 'push .*(--force|-f\b)'}
