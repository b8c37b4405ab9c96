#!/bin/sh
# Apple's mktemp prefers the user's own temporary folder to TMPDIR, and a sandbox cannot write
# there. So this one names a place in TMPDIR, unless it is given one.
options= prefix=tmp previous=
for word; do
  case $previous$word in
    -t*) prefix=${word#-t} previous=; [ -n "$prefix" ] || previous=-t ;;
    -[dqu]*t) options="$options ${word%t}" previous=-t ;;
    -[dqu]* | --directory | --quiet | --dry-run) options="$options $word" ;;
    *) exec /usr/bin/mktemp "$@" ;;
  esac
done
exec /usr/bin/mktemp $options "${TMPDIR%/}/${prefix:-tmp}.XXXXXXXXXX"
