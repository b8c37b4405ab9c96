from evallib.cli import program

program()
