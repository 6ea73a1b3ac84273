from support.stores import add, finish, select, shell_environment


def test_an_environment_is_stored_once_though_a_few_variables_change(store, path):
    sent = [shell_environment(PWD=f"/runs/{n}", SHLVL=str(n % 3), _="\udcff") for n in range(20)]
    sent.append(sent[0] | {"SEED": "1"})
    for variables in sent:
        add(store, inherited_env=variables)
    assert [store.spec(n + 1).inherited_env for n in range(len(sent))] == sent
    assert select(path, "SELECT count(*) FROM environments") == [(1,)]
    assert select(path, "SELECT max(length(spec)) < 120 FROM specs") == [(1,)]


def test_environments_that_differ_more_come_back_whole(store, path):
    other = {name: value.upper() for name, value in shell_environment().items()}
    sent = [shell_environment(TOKEN="t"), shell_environment(), other, {}, None, {"A": ""}] * 2
    for variables in sent:
        add(store, inherited_env=variables)
    assert [store.spec(n + 1).inherited_env for n in range(len(sent))] == sent
    assert select(path, "SELECT count(*) FROM environments") == [(4,)]


def test_an_environment_goes_with_its_last_job(store, path):
    for at in (10, 20):
        finish(store, add(store, inherited_env=shell_environment()), at=at)
    assert (store.prune(15), store.spec(2).inherited_env) == (1, shell_environment())
    assert (store.prune(25), select(path, "SELECT id FROM environments")) == (1, [])
