import sys

from cordon_client import Cordon

with Cordon() as cordon:
    shell = cordon.start(["sh"], terminal=(24, 80))
    shell.resize(50, 132)
    shell.write("stty size; exit 3\n")
    for chunk in shell:
        sys.stdout.buffer.write(chunk.data)
    print("status", shell.wait().status)
