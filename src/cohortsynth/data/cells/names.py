"""What a column's name suggests, in English and the languages of the European registries."""

import re
import unicodedata


def unaccented(text: str) -> str:
    """In lower case, and without the marks that exports and keyboards drop."""
    letters = unicodedata.normalize("NFKD", text.casefold().replace("ł", "l").replace("\u0131", "i"))
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def vocabulary(text: str) -> frozenset[str]:
    return frozenset(unaccented(text).split())


_CODE = vocabulary("code codes kode icd icdo snomed atc opcs drg ncsp morph morphology topo topography")
_PLACE = vocabulary(
    "municipality kommune county fylke region district city town hospital centre center clinic ward site"
)
_CODED_THING = _PLACE | {"histology"}
_THING = _CODED_THING | vocabulary(
    "drug medication medicine regimen treatment therapy procedure operation diagnosis disease condition cause "
    "organism pathogen species gene test country state province area trust practice institution inst facility unit "
    "department specialty school occupation language ethnicity birthplace siteid sykehus sjukhus krankenhaus klinik "
    "zentrum hôpital ziekenhuis ospedale szpital nemocnice stadt ort gemeinde ville commune ciudad comune miasto "
    "město bosted diagnose medikament"
)
_GROUP = vocabulary(
    "family fam famid familyid familie pedigree household hh hhid house sibship twin pair pairid couple mother "
    "father parent litter dam cluster stratum strata set match matched matching block batch plate lot psu donor group"
)
_DATE = vocabulary("date dato datum dt dob dod dx born birth")
_PERIOD = vocabulary("year yr month week period wave dates")
_ID = vocabulary("id ids uuid guid key identifier nr no num number nummer")
_PERSON = vocabulary("patient pasient patienten paciente paziente pacjent subject subj person participant individual")
_PATIENT = _PERSON | vocabulary("pat pt record case")
_PERSON_ID = vocabulary("mrn patid ptid patno ptno patnr subjid usubjid") | {
    person + number for person in _PERSON for number in _ID
}
_PATIENT_ID = _PERSON_ID | vocabulary("id pid uid uuid guid idno idnr recordid caseid lopenr løpenr lopnr eid rownames")
_NATIONAL_NUMBER = vocabulary(
    "ssn fnr pnr bsn hetu nhsno nhsnumber personnummer fødselsnummer fodselsnummer henkilötunnus pesel"
)
_NATIONAL_ONLY_ALONE = vocabulary("nhs cpr")  # not in 'nhs_region' or 'bystander_cpr'
_PERSONAL = vocabulary(
    "surname firstname lastname forename fullname givenname familyname patientname initials fname lname fornavn "
    "etternavn efternavn förnamn efternamn vorname nachname familienname geburtsname patientenname prénom apellido "
    "apellidos cognom cognoms cognome sobrenome apelido voornaam achternaam familienaam etunimi sukunimi eesnimi "
    "perekonnanimi imię nazwisko příjmení priezvisko priimek prezime vezetéknév keresztnév prenume pavardė uzvārds "
    "soyad soyadi soyisim фамилия отчество прізвище επώνυμο 姓名 氏名 "
    "email epost phone telephone telefon telefono tlf tel fax address adresse adress adres dirección indirizzo "
    "osoite anschrift street strasse passport latitude longitude easting northing "
    "postcode postalcode zipcode zip plz postleitzahl postnr postnummer postkode postinumero eircode pincode psč "
    "irányítószám codepostal"
)
_PERSONAL_PHRASES = (
    "e mail", "social security", "post code", "postal code", "post nr", "pin code", "code postal", "codigo postal",
    "cod postal", "codice postale", "kod pocztowy", "posta kodu", "nom de famille", "nume de familie",
)  # fmt: skip
_POSTCODE_OR_OTHER = vocabulary("cap cp cep pc npa pin post postal")
_NAME = vocabulary("name navn namn naam nom nombre nome nume nimi név jméno имя")
_STAFF = vocabulary(
    "consultant surgeon doctor dr doc physician clinician gp practitioner provider attending registrar resident nurse "
    "midwife therapist physiotherapist dentist radiologist pathologist oncologist cardiologist neurologist urologist "
    "psychiatrist psychologist endoscopist anaesthetist anesthetist anaesthesiologist anesthesiologist obstetrician "
    "specialist operator assistant investigator examiner assessor interviewer reviewer rater observer prescriber "
    "referrer author carer caregiver guardian kin lege fastlege læge läkare lääkäri kirurg operatør behandler arzt "
    "hausarzt oberarzt chirurg operateur behandelaar arts huisarts médecin chirurgien medico cirujano chirurgo "
    "cirurgião lekarz lékař orvos врач"
)
_AFTER_STAFF = _NAME | vocabulary("in charge of record responsible primary main traitant referent responsable curante")
_DONE_BY = vocabulary("seen signed entered reviewed operated reported recorded performed treated assessed checked")
_OF_A_PERSON = _PATIENT | _STAFF | vocabulary("first last middle given family full maiden mother father contact")
_WHICH_DETAIL = vocabulary(
    "home work mobile cell private current previous permanent residence line of s national next nok emergency spouse "
    "partner relative text"
)
_NO_EVENT = vocabulary(
    "cnsr cens cnsrd alive living survived survivor survives eventfree levende lever vivant vivo lebend lebt"
)
_FREE_TEXT = vocabulary("comment comments note notes remark remarks freetext kommentar merknad")
SEX = vocabulary("sex gender male female kjønn kjonn kön køn geschlecht geslacht sexe sexo sesso płeć sukupuoli")
AGE = vocabulary("age alder ålder alter leeftijd edad età wiek ikä")
BIRTH = vocabulary("dob yob birthdate birthyear born")
STAGE = vocabulary("stage stadium stg tnm figo dukes uicc")


def _in_order(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", unaccented(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def words(name: str) -> set[str]:
    return set(_in_order(name))


def suggests_code(name: str) -> bool:
    """'hospital' and 'hospital_no' do; 'hospital_days' does not."""
    found = words(name)
    return bool(found & _CODE or (found & _CODED_THING and found <= _CODED_THING | _ID))


def suggests_thing(name: str) -> bool:
    """A place, a drug or a diagnosis, whose name may be spelled like a person's."""
    return bool(words(name) & _THING) and not suggests_person(name)


def suggests_group(name: str) -> bool:
    """Patients who belong together, and may be alike in age and sex: a family, a matched set."""
    found = words(name)
    return bool(found & _GROUP) and not found & _PERSON


def suggests_period(name: str) -> bool:
    return suggests_date(name) or bool(words(name) & _PERIOD)


def suggests_date(name: str) -> bool:
    return any(word in _DATE or word.endswith(("date", "dato", "datum")) for word in words(name))


def suggests_sex(name: str) -> bool:
    return bool(words(name) & SEX)


def suggests_age(name: str) -> bool:
    """Or the date of birth."""
    found = words(name)
    return bool(found & (AGE | BIRTH) or ("birth" in found and found & {"date", "year"}))


def suggests_birth(name: str) -> bool:
    stems = ("birth", "fødsel", "fodsel", "geburt", "geboorte", "naissance", "nacimiento", "nascita")
    return any(word in BIRTH or word.startswith(stems) for word in words(name))


def suggests_patient_id(name: str) -> bool:
    found = words(name)
    return bool(found and found <= _PATIENT_ID) or bool(found & _ID and found <= _PATIENT | _ID and found & _PATIENT)


def suggests_patient(name: str) -> bool:
    """'Subject' and 'patient_id' do. 'id' and 'record_id' may as well number the rows."""
    found = words(name)
    return bool(found & (_PERSON | _PERSON_ID)) and found <= _PERSON | _PERSON_ID | _ID | {"code", "study", "unique"}


def suggests_some_id(name: str) -> bool:
    last = {*_in_order(name)[-1:]}
    return bool(words(name) & _PATIENT_ID or last & {"ids", "key", "identifier", "nr", "studyid"})


def suggests_national_number(name: str) -> bool:
    found = words(name)
    alone = found & _NATIONAL_ONLY_ALONE and found <= _NATIONAL_ONLY_ALONE | _ID | _PATIENT
    return bool(found & _NATIONAL_NUMBER or alone or ("national" in found and found & {"id", "number"}))


def suggests_personal_detail(name: str) -> bool:
    found = words(name)
    spaced = f" {' '.join(_in_order(name))} "
    phrased = any(f" {phrase} " in spaced for phrase in _PERSONAL_PHRASES)
    named = found & _NAME and (found <= _NAME or found & _OF_A_PERSON) and not suggests_thing(name)
    return bool(found & _PERSONAL or phrased or named) or suggests_national_number(name)


def suggests_name(name: str) -> bool:
    return any(word in _NAME or word.endswith(("name", "navn", "namn", "naam", "initials")) for word in words(name))


def is_only_a_personal_detail(name: str) -> bool:
    """'home_phone' and 'patient_name' are. 'address_type' and 'street_drug_use' say more, and may be anything."""
    phrased = {word for phrase in _PERSONAL_PHRASES for word in phrase.split()}
    of_details = _PERSONAL | _NAME | _OF_A_PERSON | _NATIONAL_NUMBER | _NATIONAL_ONLY_ALONE | _ID | _WHICH_DETAIL
    return suggests_personal_detail(name) and words(name) <= of_details | phrased


def suggests_no_event(text: str) -> bool:
    """As a name or a label that would be true of a patient who is censored."""
    found = words(text)
    return bool(found & _NO_EVENT or any(word.startswith(("censor", "censur", "zensi")) for word in found))


def may_be_postcode(name: str) -> bool:
    """'cap' is a postcode in Italy, and pneumonia elsewhere."""
    found = words(name)
    return bool(found & _POSTCODE_OR_OTHER) and found <= _POSTCODE_OR_OTHER | _PATIENT | {"home", "residenza"}


def suggests_person(name: str) -> bool:
    """'surgeon', 'referring_doctor' and 'seen_by' do; 'surgeon_grade' does not."""
    found = [word for word in _in_order(name) if word not in _AFTER_STAFF]
    done_by = "by" in found and bool(_DONE_BY.intersection(found))
    return done_by or (bool(found) and found[-1] in _STAFF | _PERSON)


def is_a_role(word: str) -> bool:
    return word in _STAFF or word in _PERSON


def is_a_thing(word: str) -> bool:
    return word in _THING


def suggests_free_text(name: str) -> bool:
    return bool(words(name) & _FREE_TEXT) or {"free", "text"} <= words(name)
