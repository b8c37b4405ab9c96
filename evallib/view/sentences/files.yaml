# What a page does not show of a file, and how to get it.

omitted:
  empty: The file is empty.
  unknown: A file of this kind cannot be shown. Open it with its own program.
  unread: Its text could not be read, as the file is damaged or too large. Open it to check.
  file: This page has no room to show the file. Open it to see it.
  text: Only the start of the text is shown. Open the file for the rest.
  reply: Only the start of the reply is shown. The trial's folder in the workspace has the rest.
  git: Only the start of the log is shown. The trial's folder in the workspace has the rest.
  rows: Rows {first:,} to {rows:,} of {rows:,} are not shown. Open the file for them.
  doubt: "This text may lack something, because {doubt}. Open the file to be sure."
  pages: Pages {first:,} to {pages:,} of {pages:,} are not pictured. Open the file to see them.
  last_page: Page {pages:,} of {pages:,} is not pictured. Open the file to see it.
  pieces: Only {shown} of its {pages} parts are pictured. Open the file for the rest.
  unloaded: >-
    It is shown without {names}, since nothing is fetched from the web, and only the trial's own
    files that fit are put in. Open the file to see it whole.
  removed: The agent removed {names}.
  not_kept: "The agent also left {names}. What holds a secret or is past the limits is not kept."
  bulk: "The agent also made {count:# file} in {names}. Only the trial's archive keeps such bulk."
  # In the review sheet
  cell: The text is cut here.
  attached: All of it is in {archive}, as {name}.
  more: "{archive} has {count:# more file} under {name}."
  # Why there is no picture
  no_libreoffice: >-
    {lost} not shown without LibreOffice. Open the file, or install LibreOffice and run
    `evallib analyze` or `evallib review` again.
  no_chromium: >-
    {lost} not shown without Chromium. Open the file, or install Chromium and run
    `evallib analyze` or `evallib review` again.
  no_sandbox: "{lost} not shown, since files are only drawn inside a sandbox. {cure}"
  failed: "{lost} not shown, because the file could not be drawn and may be damaged. Open it to check."
  timed_out: "{lost} not shown, because drawing the file took too long. Open it to check."
  frozen: "{lost} not shown, because the page froze the browser. One of its scripts may never end."
  out_of_time: >-
    {lost} not shown, because the time for drawing ran out. Open the file, or run
    `evallib analyze` again to draw more.
  no_room: "{lost} not shown, because this page has no room left. Open the file, or use `evallib review`."
lost:
  document: Its charts, pictures and layout are
  web_page: Whatever its scripts draw is
  image: The picture is
