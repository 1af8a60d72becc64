import pytest

from opfarm.fleet.socs import SOCS, find_soc, soc_by_id


@pytest.mark.parametrize(
    ("reported", "name", "hexagon"),
    [
        ("SM8350", "SM8350", "v68"),
        ("sm8475p", "SM8475", "v69"),
        ("SM8650-AB", "SM8650", "v75"),
        ("SM8750P", "SM8750", "v79"),
        ("qcom,kaanapali", "SM8850", "v81"),
        ("qcom,sa8295p-adp", "SA8295", "v68"),
        ("SM7325P", "SM7325", "v68"),
        ("SM8635", "SM8635", "v73"),
        ("SM8845P", "SM8845", "v81"),
        ("qcom,qcs8275-iq-8275-evk", "QCS8275", "v75"),
        ("qcom,sa8775p", "SA8775P", "v73"),
        ("QCS6490", "QCM6490", "v68"),
        ("SXR2230P", "SXR2230P", "v69"),
        ("qcom,qrb5165-rb5", "SM8250", "v66"),
    ],
)
def test_a_chip_is_found_by_any_of_its_names(reported, name, hexagon):
    soc = find_soc(reported)
    assert (soc.name, soc.hexagon) == (name, hexagon)


@pytest.mark.parametrize("name", ["", "SM865", "SM86500", "SM8651", "pineapple", "MT6989", "rockchip,rk3588"])
def test_a_near_miss_is_not_a_match(name):
    assert find_soc(name) is None


def test_a_chip_is_found_by_its_number():
    assert soc_by_id(557).name == "SM8650"
    assert (soc_by_id(676).name, soc_by_id(676).hexagon) == ("QCS9075", "v73")
    assert soc_by_id(0) is None


def test_no_name_or_number_belongs_to_two_chips():
    for soc in SOCS:
        assert all(find_soc(name) is soc for name in (soc.name, *soc.aliases))
        assert all(soc_by_id(number) is soc for number in soc.soc_ids)
