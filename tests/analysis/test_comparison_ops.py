from opfarm.analysis.comparison.ops import culprits_of, op_changes, type_changes
from tests.results import op, result


def test_each_side_counts_its_own_types_however_its_ops_were_paired():
    old = [op("dense1", "Gemm", 90), op("dense2", "Gemm", 90)]
    new = [op("scale7", "DynamicQuantizeLinear", 90), op("product8", "DynamicQuantizeMatMul", 30)]
    changes = op_changes(result(ops=old), result(ops=new))
    assert {each.type: (each.a_count, each.b_count) for each in type_changes(changes)} == {
        "Gemm": (2, 0),
        "DynamicQuantizeLinear": (0, 1),
        "DynamicQuantizeMatMul": (0, 1),
    }
    assert [change.type for change in changes if change.status == "added"] == ["DynamicQuantizeLinear"]


def test_many_small_ops_that_came_or_went_are_named_as_a_group():
    few, many = (result(ops=[op(f"layer{n}", "Conv", 100) for n in range(count)]) for count in (3, 20))
    (group,) = culprits_of(op_changes(few, many), slower=True)
    assert (group.name, group.type, group.delta_us) == ("17 added ops", "Conv", 1700)
    assert group.summary == "new, 1.70 ms together: layer3 and 16 more"
    (group,) = culprits_of(op_changes(many, few), slower=False)
    assert (group.name, group.delta_us) == ("17 removed ops", -1700)
