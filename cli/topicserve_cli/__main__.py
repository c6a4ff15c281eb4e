"""python -m topicserve_cli"""

from topicserve_cli.main import main

main()
