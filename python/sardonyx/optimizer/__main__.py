from sardonyx.optimizer import main

main()
