from prenorm.server import main

main()
