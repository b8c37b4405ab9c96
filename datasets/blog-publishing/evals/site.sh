git init --quiet .
mkdir -p content/posts
cat > content/posts/sourdough.md <<'POST'
---
title: A week of sourdough
date: 2026-03-02
draft: true
---
The starter doubled on day five, and the first loaf was flat but good.
POST
cat > content/posts/cold-frames.md <<'POST'
---
title: Cold frames from old windows
date: 2026-03-09
draft: true
---
Two sash windows and four planks kept the lettuce alive. TODO: add the cost.
POST
git add content
git commit --quiet --message "Add two drafts"
