import runpy


def test_all_golden_cases_pass(shared, capsys):
    runner = runpy.run_path(str(shared / "sparse/run_golden.py"))
    runner["main"]([str(shared / "sparse/golden")])
    assert capsys.readouterr().out == "337 passed, 0 failed\n"
