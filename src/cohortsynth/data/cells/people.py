"""Recognising people's names in cells and labels. Names that are everyday words (White, Long, Mark) are not listed."""

import re

from cohortsynth.data.cells import names
from cohortsynth.data.cells.names import unaccented, vocabulary

_GIVEN_NAMES = vocabulary("""
    james john robert michael william david richard joseph thomas charles christopher daniel matthew anthony paul
    steven stephen andrew kenneth george edward brian kevin peter henry jack harry oliver samuel simon ian alan mary
    patricia jennifer linda elizabeth barbara susan jessica sarah sara karen nancy lisa margaret betty sandra emily
    donna michelle carol amanda helen laura emma olivia sophie sophia jane alice anne anna hannah rachel ruth julie
    catherine claire joan bob tom jim joe ola ole kari lars nils jan bjørn knut sven erik anders olav hans jens karl
    johan henrik magnus ingrid astrid liv inger marit solveig berit karin kristin birgitta mette hanne nora eva maria
    marie matti juha mikko timo tuula päivi klaus jürgen wolfgang stefan andreas dieter uwe günter helmut fritz ursula
    monika petra sabine renate helga erika heike greta pieter willem hendrik johannes jean pierre michel philippe
    jacques françois louis nicolas nathalie isabelle sylvie françoise camille josé juan antonio manuel francisco luis
    carlos javier miguel pedro joão carmen ana isabel lucía elena giuseppe giovanni mario luigi marco francesco giulia
    francesca paola piotr krzysztof andrzej tomasz paweł katarzyna małgorzata agnieszka jiří petr josef pavel jana
    ivan sergei dmitri vladimir olga natalia tatiana irina lászló istván mehmet mustafa ayşe fatma mohammed muhammad
    mohamed ahmed ahmad ali omar hassan fatima aisha priya raj rahul amit sanjay anita wei hiroshi yuki
""")
_SURNAMES = vocabulary("""
    smith jones taylor williams wilson johnson davies davis robinson wright thompson evans walker roberts clarke clark
    harris lewis jackson martin moore miller anderson allen scott adams baker nelson campbell mitchell carter phillips
    turner parker collins edwards stewart morris murphy kelly cooper hughes morgan watson bennett murray reid ryan
    walsh byrne o'brien o'connor o'neill sullivan macdonald mcdonald brown doe hansen johansen olsen larsen andersen
    pedersen nilsen nielsen jensen berg haugen hagen dahl lund moen solberg bakken halvorsen nordmann lindberg
    lindqvist lindgren müller mueller schmidt schneider fischer weber meyer meier wagner becker schulz hoffmann
    schäfer koch bauer richter klein wolf schröder neumann schwarz zimmermann braun krüger hofmann hartmann huber
    gruber steiner keller mustermann jong vries jansen janssen bakker visser smit meijer boer mulder peeters maes
    bernard dubois durand leroy moreau laurent lefebvre lefèvre fournier girard bonnet dupont lambert rousseau garcía
    rodríguez gonzález fernández lópez martínez sánchez pérez gómez jiménez ruiz hernández díaz moreno muñoz álvarez
    romero torres ramírez flores silva santos ferreira pereira oliveira costa rodrigues sousa souza almeida rossi russo
    ferrari esposito bianchi romano colombo ricci marino greco bruno gallo conti nowak wójcik kowalczyk woźniak mazur
    krawczyk novák svoboda novotný dvořák černý procházka kučera veselý horák horváth nagy kovács tóth szabó varga
    molnár horvat popa ivanov smirnov petrov popov kuznetsov sokolov yilmaz kaya demir şahin çelik öztürk cohen levy
    khan hussain rahman patel singh kumar sharma shah gupta reddy wang li zhang liu chen yang huang zhao wu zhou wong
    chan lee kim choi nguyen tran pham sato suzuki takahashi tanaka watanabe okafor okeke adeyemi mensah diallo
""")
_SURNAME_ENDING = re.compile(
    r"\w{2,}(sson|[^u]sen|dottir|[cs]k[ia]|wicz|czyk|[eo]v[ai]c?|enko|escu|poulos|[aeiou][hklnt]+[aio]*nen|oglu|"
    r"strom|[kq]vist|mann)"
)
_TITLED = re.compile(r"\b(?:(?:Dr|Dre|Dott|Prof|Mr|Mrs|Miss|Ms|Mme|Herr|Frau|Sra)|(?:DR|MRS|PROF))\b\.? *[^\W\d_a-z]")
_WITH_INITIALS = re.compile(r"([^\W\d_a-z]\. ?)+[^\W\d_a-z][^\W\d_A-Z]{2,}")
_WORD = re.compile(r"[^\W\d_]+(?:['\u2019][^\W\d_]{2,})?")
_CAPITALISED = r"[^\W\d_a-z][^\W\d_]+"
_CAPITALISED_RUN = re.compile(rf"\b(?P<run>{_CAPITALISED}(?:(?:,? |_){_CAPITALISED})+)(?=(?P<next> \w+)?)")
_ANSWERS = vocabulary("""
    yes no true false unknown missing none other not known stated recorded applicable available seen never always
    sometimes often rarely ja nei nej nein oui non si sí senior junior trainee fellow student locum staff general
    low medium high good fair poor male female same different own usual regular self present absent private public
    inpatient outpatient new old control case healthy left right both mother father parent spouse partner child
    daughter son friend relative surgery medicine medical surgical experienced inexperienced expert novice
""")
_SPECIALTY = re.compile(r"\w+(ology|ologist|ics|iatry|ician)")
_EPONYM_OF = vocabulary("""
    scale score index stage staging grade class classification criteria status questionnaire inventory survey study
    trial registry syndrome lymphoma sarcoma virus system group university infirmary health society association
    organization organisation college institute committee rate ratio count formula equation method version
""")
_MOST_WORDS_IN_A_NAME = 5


def _words(text: str) -> list[str]:
    return _WORD.findall(unaccented(text))


def _is_listed(word: str) -> bool:
    return word in _GIVEN_NAMES or word in _SURNAMES


def _is_about_a_thing(found: list[str]) -> bool:
    return any(word in _EPONYM_OF or names.is_a_thing(word) for word in found)


def is_a_known_name(cell: str) -> bool:
    """By a title, by initials, or by a common name or ending."""
    found = _words(cell)
    if len(found) > _MOST_WORDS_IN_A_NAME or _is_about_a_thing(found):
        return False
    if _TITLED.match(cell) or _WITH_INITIALS.fullmatch(cell):
        return True
    return any(_is_listed(word) or _SURNAME_ENDING.fullmatch(word) for word in found)


def could_be_a_name(cell: str) -> bool:
    """Under a heading such as 'surgeon': anything but an answer, a grade, a specialty or a code."""
    if is_a_known_name(cell):
        return True
    found = [word for word in _words(cell) if len(word) > 1]
    if not found or re.search("[0-9]", cell):
        return False
    return not any(word in _ANSWERS or names.is_a_role(word) or _SPECIALTY.fullmatch(word) for word in found)


def mentions_a_person(text: str) -> bool:
    """By a title, or by two capitalised words of which one is a common name: not 'Wilson disease'."""
    if _TITLED.search(text):
        return True
    return any(
        _is_listed(word) or _SURNAME_ENDING.fullmatch(word) for run in _capitalised_runs(text) for word in _words(run)
    )


def has_a_proper_name(text: str) -> bool:
    """Two capitalised words inside a text that is otherwise written in lower case."""
    sentence_case = any(word.islower() and len(word) > 3 for word in _WORD.findall(text))
    return sentence_case and any(run.istitle() and not text.startswith(run) for run in _capitalised_runs(text))


def _capitalised_runs(text: str) -> list[str]:
    """Neighbouring capitalised words, but for those that name an instrument, a disease or a place."""
    return [
        found["run"]
        for found in _CAPITALISED_RUN.finditer(text)
        if not _is_about_a_thing([*_words(found["run"])[-2:], *_words(found["next"] or "")])
    ]
