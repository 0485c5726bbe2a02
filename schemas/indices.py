"""The vegetation indices and fluorescence parameters. `R800` is the reflectance at 800 nm."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Formula:
    """A per-pixel quantity. `source` is its citation."""

    name: str
    formula: str
    meaning: str
    source: str
    needs_reflectance: bool = False  # Whether the value depends on brightness, and so needs calibrated reflectance.


def _format_difference(first_nm: float, second_nm: float) -> str:
    """Return the formula of the normalized difference of two reflectances."""
    return f"(R{first_nm} - R{second_nm}) / (R{first_nm} + R{second_nm})"


# fmt: off
INDICES = {index.name: index for index in (
    Formula("ndvi", _format_difference(800, 670), "Normalised difference vegetation index", "Rouse et al. 1974"),
    Formula("ndvi705", _format_difference(750, 705), "Red-edge NDVI", "Gitelson and Merzlyak 1994"),
    Formula("gdvi", "R800 - R550", "Green difference vegetation index", "Sripada et al. 2006", True),
    Formula("savi", "1.5 * (R800 - R680) / (R800 + R680 + 0.5)", "Soil-adjusted vegetation index",
            "Huete 1988", True),
    Formula("osavi", "1.16 * (R800 - R670) / (R800 + R670 + 0.16)", "Optimised soil-adjusted index",
            "Rondeaux et al. 1996", True),
    Formula("evi", "2.5 * (R800 - R670) / (1 + R800 + 6 * R670 - 7.5 * R480)", "Enhanced vegetation index",
            "Huete et al. 1997", True),
    Formula("sr", "R800 / R670", "Simple ratio", "Jordan 1969"),
    Formula("pri", _format_difference(531, 570), "Photochemical reflectance index", "Peñuelas et al. 1995"),
    Formula("ari", "1 / R550 - 1 / R700", "Anthocyanin reflectance index", "Gitelson et al. 2001", True),
    Formula("mari", "(1 / R550 - 1 / R700) * R800", "Modified anthocyanin index", "Gitelson et al. 2006"),
    Formula("cri550", "1 / R510 - 1 / R550", "Carotenoid reflectance index", "Gitelson et al. 2002", True),
    Formula("cri700", "1 / R510 - 1 / R700", "Carotenoid reflectance index", "Gitelson et al. 2002", True),
    Formula("ci_rededge", "R800 / R700 - 1", "Red-edge chlorophyll index", "Gitelson et al. 2003"),
    Formula("mcari", "((R700 - R670) - 0.2 * (R700 - R550)) * R700 / R670",
            "Modified chlorophyll absorption index", "Daughtry et al. 2000", True),
    Formula("tcari", "3 * ((R700 - R670) - 0.2 * (R700 - R550) * R700 / R670)",
            "Transformed chlorophyll absorption index", "Haboudane et al. 2002", True),
    Formula("mtci", "(R753_75 - R708_75) / (R708_75 - R681_25)", "MERIS terrestrial chlorophyll index",
            "Dash and Curran 2004"),
    Formula("ndci", _format_difference(708, 665), "Normalised difference chlorophyll index",
            "Mishra and Mishra 2012"),
    Formula("ndre", _format_difference(790, 720), "Normalised difference red edge", "Barnes et al. 2000"),
    Formula("npci", _format_difference(680, 430), "Normalised pigment chlorophyll index", "Peñuelas et al. 1994"),
    Formula("psnd_chla", _format_difference(800, 680), "Normalised difference, chlorophyll a", "Blackburn 1998"),
    Formula("psnd_chlb", _format_difference(800, 635), "Normalised difference, chlorophyll b", "Blackburn 1998"),
    Formula("psnd_car", _format_difference(800, 470), "Normalised difference, carotenoids", "Blackburn 1998"),
    Formula("pssr_chla", "R800 / R680", "Simple ratio, chlorophyll a", "Blackburn 1998"),
    Formula("pssr_chlb", "R800 / R635", "Simple ratio, chlorophyll b", "Blackburn 1998"),
    Formula("pssr_car", "R800 / R470", "Simple ratio, carotenoids", "Blackburn 1998"),
    Formula("psri", "(R678 - R500) / R750", "Plant senescence reflectance index", "Merzlyak et al. 1999"),
    Formula("sipi", "(R800 - R445) / (R800 - R680)", "Structure-insensitive pigment index",
            "Peñuelas et al. 1995"),
    Formula("rvsi", "(R714 + R752) / 2 - R733", "Red-edge vegetation stress index",
            "Merton and Huntington 1999", True),
    Formula("rep", "700 + 40 * ((R670 + R780) / 2 - R700) / (R740 - R700)", "Red-edge position",
            "Guyot and Baret 1988"),
    Formula("vog1", "R740 / R720", "Vogelmann red-edge index 1", "Vogelmann et al. 1993"),
    Formula("egi", "(2 * R530 - R670 - R460) / (R670 + R530 + R460)", "Excess green index",
            "Woebbecke et al. 1995"),
    Formula("gli", "(2 * R530 - R670 - R480) / (2 * R530 + R670 + R480)", "Green leaf index",
            "Louhaichi et al. 2001"),
    Formula("rgri", "R670 / R560", "Red to green ratio", "Gamon and Surfus 1999"),
    Formula("vari", "(R550 - R670) / (R550 + R670 - R480)", "Visible atmospherically resistant index",
            "Gitelson et al. 2002"),
    Formula("vi_green", _format_difference(550, 670), "Green vegetation index", "Gitelson et al. 2002"),
    Formula("wi", "R900 / R970", "Water index", "Peñuelas et al. 1997"),
    Formula("ndwi", _format_difference(860, 1240), "Normalised difference water index", "Gao 1996"),
    Formula("msi", "R1600 / R820", "Moisture stress index", "Hunt and Rock 1989"),
)}

# F and Fm_ are F′ and Fm′ at the last pulse in light; Fo_ is Fo′; Fs is the last F′ of the protocol.
FLUORESCENCE_PARAMETERS = {parameter.name: parameter for parameter in (
    Formula("fv_fm", "(Fm - Fo) / Fm", "Maximum quantum yield of PSII", "Kitajima and Butler 1975"),
    Formula("phi_psii", "(Fm_ - F) / Fm_", "Operating efficiency of PSII", "Genty et al. 1989"),
    Formula("npq", "(Fm - Fm_) / Fm_", "Non-photochemical quenching", "Bilger and Björkman 1990"),
    Formula("fv_fm_light", "(Fm_ - Fo_) / Fm_", "Maximum efficiency of PSII in light", "Genty et al. 1989"),
    Formula("qp", "(Fm_ - F) / (Fm_ - Fo_)", "Photochemical quenching", "Schreiber et al. 1986"),
    Formula("ql", "(Fm_ - F) / (Fm_ - Fo_) * Fo_ / F", "Share of open centres", "Kramer et al. 2004"),
    Formula("qn", "(Fm - Fm_) / (Fm - Fo_)", "Non-photochemical quenching coefficient",
            "Schreiber et al. 1986"),
    Formula("etr", "(Fm_ - F) / Fm_ * PAR * 0.5 * 0.84", "Electron transport rate", "Genty et al. 1989"),
    Formula("rfd", "(Fp - Fs) / Fs", "Fluorescence decrease ratio", "Lichtenthaler et al. 2005"),
)}
# fmt: on
