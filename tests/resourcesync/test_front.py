import subprocess
import sys

import pytest

from loops_agent import resourcesync as rs
from loops_agent.resourcesync import Configurations, ResourceSync, Selector, Strategy
from loops_agent.testing.sandbox import counts, write
from support.resourcesync import PREFIX, Publication


@pytest.fixture
def files(sandbox, monkeypatch):
    monkeypatch.setenv("LOOPS_AGENT_HOME", str(sandbox.home.path))
    monkeypatch.setattr(Configurations, "current", None)
    monkeypatch.chdir(sandbox.files)
    for name in ("spam/a", "spam/b", "spam/.c", "eggs/d", "top"):
        write(sandbox.files / name, name.encode())
    return sandbox.files


def publisher(name=None, **parameters):
    return ResourceSync(config_name=name, **{"resource_dir": ".", "url_prefix": PREFIX} | parameters)


class Listener(rs.Observer):
    def __init__(self, agrees=True):
        self.events, self.agrees = {}, agrees

    def inform(self, source, event, **details):
        self.events.setdefault(event.name, []).append(details)

    def confirm(self, source, event, **details):
        self.inform(source, event, **details)
        return self.agrees


SCRIPT = f"""
import sys
from loops_agent.resourcesync import ResourceSync
ResourceSync(resource_dir=".", url_prefix="{PREFIX}", strategy=2).execute(["spam", "top"])
open("spam/new", "w").write("new")
ResourceSync(resource_dir=".", url_prefix="{PREFIX}", strategy=2).execute(["spam", "top"])
assert "twisted.internet.reactor" not in sys.modules
"""


def test_a_plain_script_publishes_twice_in_a_row(files, tmp_path):
    subprocess.run([sys.executable, "-W", "error", write(tmp_path / "script.py", SCRIPT.encode())], check=True)
    assert set(Publication(files).resources()) == {"spam/a", "spam/b", "spam/new", "top"}
    assert Publication(files).changes() == [("created", "spam/new")]


def test_a_named_configuration_is_a_job_of_the_agent(files, sandbox):
    publisher(strategy="NEW_CHANGELIST").execute(["spam"])
    publisher("spam_config", strategy=Strategy.new_changelist).execute(["spam"])
    assert Configurations.list_configurations() == ["spam_config"]
    write(files / "spam/e", b"e")
    assert counts(sandbox.run("spam_config")) == {"status": "ok", "created": 1, "unchanged": 2}
    again = ResourceSync(config_name="spam_config")
    assert (again.strategy, again.resource_dir, again.plugin_dir) == (Strategy.new_changelist, str(files), None)
    assert counts(again.execute()) == {"status": "ok", "unchanged": 3}
    again.metadata_dir = "about-eggs"
    again.save_configuration_as("eggs_config")
    Configurations.load_configuration("eggs_config")
    assert (Configurations.current_configuration_name(), ResourceSync().metadata_dir) == ("eggs_config", "about-eggs")
    assert Configurations.remove_configuration("spam_config")
    assert Configurations.list_configurations() == ["eggs_config"]
    with pytest.raises(ValueError, match="no configuration"):
        ResourceSync("spam_config")


def test_a_copy_of_a_configuration_keeps_its_own_selection(files):
    publisher("first").execute(["top"])
    copy = ResourceSync("first", metadata_dir="other")
    copy.save_configuration_as("second")
    ResourceSync("first").execute(["top", "eggs/d"])
    assert copy.execute().created == 1


def test_the_default_strategy_is_that_of_rspub_core_unless_there_is_a_history(files, tmp_path):
    assert publisher().strategy is Strategy.resourcelist
    for folders in (["spam"], ["spam", "eggs"]):
        publisher(strategy=2).execute(folders)
    publisher(home=tmp_path / "other home").execute(["spam", "eggs"])
    assert Publication(files).changes() == [("created", "eggs/d")]


@pytest.mark.parametrize(
    "parameters",
    [
        {"resource_dir": "missing"},
        {"plugin_dir": "missing"},
        {"metadata_dir": "/absolute"},
        {"url_prefix": "example.org"},
        {"strategy": 7},
        {"strategy": "best"},
        {"max_items_in_list": 0},
        {"zero_fill_filename": 11},
        {"stratgey": 1},
    ],
)
def test_bad_parameters_raise_value_error(files, parameters):
    with pytest.raises(ValueError):
        publisher(**parameters)


def test_what_is_missing_is_named(files, sandbox):
    with pytest.raises(RuntimeError, match="selector_file"):
        publisher().execute()
    publisher().save_configuration_as("saved")
    with pytest.raises(RuntimeError, match="selector_file"):
        ResourceSync("saved").execute()
    with pytest.raises(ValueError, match="resource_dir"):
        ResourceSync(url_prefix=PREFIX).execute(["spam"])
    sandbox.folder_job()
    with pytest.raises(ValueError, match="something else"):
        publisher("job").execute(["spam"])


def test_observers_hear_the_same_in_a_dry_run_which_writes_nothing(files, sandbox):
    heard, before = {}, sandbox.home.config.read_bytes()
    for saving in (False, True):
        assert sandbox.home.config.read_bytes() == before and not (files / "metadata").exists()
        front, listener = publisher(is_saving_sitemaps=saving, strategy=1), Listener()
        front.register(listener)
        front.execute(["spam"])
        heard[saving] = events = listener.events
        assert events["start_file_search"] == [{"directory": str(files / "spam")}]
        assert events["rejected_file"] == [{"file": str(files / "spam/.c")}]
        assert sorted(each["resource"].uri for each in events["created_resource"]) == [
            f"{PREFIX}spam/{x}" for x in "ab"
        ]
        assert events["found_changes"] == [{"created": 2, "updated": 0, "deleted": 0, "unchanged": 0}]
        documents = [each["sitemap_data"] for each in events["completed_document"]]
        assert [each.capability_name for each in documents] == ["resourcelist", "capabilitylist", "description"]
        assert documents[0][:3] == (2, 0, f"{PREFIX}metadata/resourcelist_0000.xml")
        assert {each.document_saved for each in documents} == {saving}
        assert events["execution_end"][0]["new_sitemaps"] == documents
    assert list(heard[False]) == list(heard[True])


def test_starting_anew_asks_the_observers(files):
    class Refusing(rs.EventObserver):
        def confirm_clear_metadata_directory(self, *_, metadata_dir):
            return metadata_dir != str(files / "metadata")

    front = publisher(strategy="inc_changelist")
    front.register(refusing := Refusing())
    front.execute("spam")
    front.execute(["spam", "eggs"])
    with pytest.raises(rs.ObserverInterruptException):
        front.execute(["eggs"], start_new=True)
    assert Publication(files).changes() == [("created", "eggs/d")]
    front.unregister(refusing)
    front.execute(["eggs"], start_new=True)
    assert (Publication(files).changes(), set(Publication(files).resources())) == ([], {"eggs/d"})


def test_many_deletions_warn_and_wait(files):
    publisher().execute(["spam"])
    with pytest.warns(RuntimeWarning, match="confirm_delete=True"):
        assert publisher().execute(["eggs"]).held == 2
    assert publisher().execute(["eggs"], confirm_delete=True).deleted == 2


def test_a_bad_builder_raises(files, tmp_path):
    write(tmp_path / "plugins/gate.py", b"class ResourceGateBuilder: pass")
    with pytest.raises(rs.GateBuilderException, match="build_includes"):
        publisher(plugin_dir=tmp_path / "plugins").execute(["spam"])


def test_selectors(files, tmp_path):
    selector, listener = Selector(), Listener()
    selector.include("spam", ["eggs", "top", "missing"], "spam/a")
    selector.exclude("spam/b", "to")
    selector.discard_include("eggs")
    selector.write(tmp_path / "selector.csv")
    selector.write_includes(tmp_path / "includes.txt")
    assert publisher().execute(selector).created == 2
    other = Selector(tmp_path / "selector.csv")
    other.clear_includes()
    other.read_includes(tmp_path / "includes.txt")
    other.register(listener)
    assert list(other) == [str(files / name) for name in ("spam/.c", "spam/a", "top")]
    assert listener.events["file_does_not_exist"] == [{"filename": str(files / "missing")}]
    assert listener.events["file_excluded"] == [{"filename": str(files / "spam/b")}]
    publisher(selector_file=write(tmp_path / "relative.csv", b"+,spam\n+,eggs/d")).execute()
    assert set(Publication(files).resources()) == {"spam/a", "spam/b", "eggs/d"}


def test_the_logical_helpers():
    yes, no = (lambda path: True), (lambda path: False)
    helpers = (rs.and_, rs.or_, rs.nand_, rs.nor_, rs.xor_, rs.xnor_, lambda a, b: rs.gate([a], [b]))
    tables = ["".join(str(int(helper(a, b)(""))) for a in (no, yes) for b in (no, yes)) for helper in helpers]
    assert tables == ["0001", "0111", "1110", "1000", "0110", "1001", "0010"]
    assert rs.last_modified_after_predicate("2001-01-01")(__file__) and rs.hidden_file_predicate()("/a/.b")


@pytest.mark.parametrize(("name", "advice"), [("exp_scp_port", "sftp://"), ("zip_filename", "resourcedump")])
def test_parameters_without_an_effect_are_refused_with_what_to_use(files, name, advice):
    with pytest.raises(ValueError, match=advice):
        publisher(**{name: "22"})
    with pytest.raises(ValueError, match=advice):
        setattr(publisher(), name, "22")
