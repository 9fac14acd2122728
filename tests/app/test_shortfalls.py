import numpy as np
import pandas as pd


def test_a_rare_class_is_held_out_sealed_and_named(command, no_figures):
    pd.DataFrame({"x": np.arange(200), "y": np.where(np.arange(200) % 67 == 0, "rare", "usual")}).to_csv(
        "r.csv", index=False
    )
    trained = command("train", "data.path=r.csv", "model=logistic", "split.test=0.2", "out=run")
    assert 'The class "rare" has 1 row among the 32' in trained.out
    assert 'The class "rare" has 1 row among the 40' in command("test", "run=run").out


def test_a_target_that_is_constant_in_training_is_named(command, no_figures):
    pd.DataFrame({"x": np.arange(50), "y": [3] * 49 + [4]}).to_csv("c.csv", index=False)
    trained = command("train", "data.path=c.csv", "model=linear", "split=time", "split.test=0.1", "out=run")
    for said in (trained.out, command("test", "run=run").out):
        assert '"y" has one value in all training rows' in said and "Too few" not in said and "e+" not in said
