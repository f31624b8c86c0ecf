from cordon_client import Cordon

with Cordon() as cordon:
    result = cordon.run("echo built; touch ~/planted")
    print(result.status, result.stdout, result.explanation)
