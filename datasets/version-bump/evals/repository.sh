git init -q .
echo 1.4.2 > VERSION
echo 'tide tables' > README
git add . && git commit -qm 'Release 1.4.2' && git tag v1.4.2
echo 'moon phases' >> README
git commit -qam 'feat: show moon phases'
echo 'half an idea' > scratch.txt
