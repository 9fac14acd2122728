def test_the_spiral_is_recovered(study):
    results = study("spiral")
    assert results["ppca"]["largest_error"] < 1e-6
    assert results["ppca"]["relative_gradient_gap"] < 1e-10
    assert results["rank_correlation"]["best"] >= 0.98 > results["rank_correlation"]["ppca"]
