from headrace._cli import main

main(prog_name="headrace")
