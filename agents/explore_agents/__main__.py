from explore_agents.cli import main

main()
