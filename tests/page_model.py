"""What the pages' keys and clicks are meant to do, said as simply as possible, and a random person who tries them.

Which cards a list holds is the page's to say. After that, only a filter, a tab or a reload may do more than add some.
"""

from typing import NamedTuple

from selenium.webdriver import Keys

KEYS = {"accept": "a", "keep": "k", "noClass": "n", "drop": "d", "clear": "c"}
DROP, KEEP, NO_CLASS = "Dropped", "not junk", "No class"
_OBSERVED = """
const text = (selector, within = document) => within?.querySelector(selector)?.textContent ?? "";
const seen = (card) => [[".path", ".given dd", ".guess dd"].map((each) => text(each, card)), text(".verdict", card)];
const open = document.querySelector("#viewer[open]"), deck = document.activeElement.closest(".deck");
return {
  cards: [...document.querySelectorAll(`#${arguments[0]} .card`)].map(seen),
  current: text(".path", open ?? deck?.querySelector(".current, .viewer .card") ?? null),
  enlarged: Boolean(open),
};"""


class Card(NamedTuple):
    path: str
    given: str
    guess: str


class PageModel:
    def __init__(self, deck):
        self.said, self.history = {}, []  # for each path, the verdicts that stand
        self.lists, self.positions, self.enlarged = {}, {}, False
        self.start(deck)

    def start(self, deck):
        self.deck, self.lists[deck], self.positions[deck] = deck, [], 0

    @property
    def card(self):
        return [*self.lists[self.deck], None][min(self.positions[self.deck], len(self.lists[self.deck]))]

    def move(self, step):
        self.positions[self.deck] = max(0, self.positions[self.deck] + step)

    def verdicts(self, card):
        return [each for each in self.said.get(card.path, []) if each != KEEP or self.deck in ("junk", "find")]

    def shown(self, card):
        verdicts = self.verdicts(card)
        if self.deck == "find":
            verdicts = [each for each in verdicts if each != KEEP] or verdicts
        return verdicts[-1] if verdicts else None

    def words(self, card):
        junk, verdict = self.deck == "junk", self.shown(card)
        known = {None: "", DROP: DROP, NO_CLASS: NO_CLASS, KEEP: "Kept" if junk else "Kept as no junk"}
        known[card.given] = "Label confirmed" if junk else "Kept"
        return known.get(verdict, f"Now {verdict}" if card.given else verdict)

    def change(self, card, verdicts):
        self.history.append((self.said, self.deck, card))
        self.said = self.said | {card.path: verdicts}

    def act(self, action, label=None):
        if not (card := self.card):
            return
        before = self.said.get(card.path, [])
        if action == "clear":
            gone = [each for each in before if each in (DROP, KEEP) and self.deck == "junk"] or self.verdicts(card)
            if gone:
                self.change(card, [each for each in before if each not in gone])
            return
        keep = KEEP if self.deck == "junk" else card.given
        if verdict := {"accept": card.guess, "keep": keep, "noClass": NO_CLASS, "drop": DROP}.get(action, label):
            if verdict != self.shown(card):
                self.change(card, [*(each for each in before if each != DROP or verdict != KEEP), verdict])
            self.move(1)

    def outcome(self):
        """What the checks must say of each image in the end."""
        about_labels = {path: [each for each in verdicts if each != KEEP] for path, verdicts in self.said.items()}
        return {path: verdicts[-1] for path, verdicts in about_labels.items() if verdicts}


class RandomPerson:
    """Each step is done to the page and to its model. It returns False if it cannot be done at the moment."""

    def __init__(self, reader, decks, classes, random, *, live):
        self.reader, self.decks, self.classes, self.random, self.live = reader, decks, classes, random, live
        self.model = PageModel(decks[0])
        self.look([])

    def steps(self, count):
        anywhere = [self.key] * 8 + [self.move, self.undo, self.click, self.relabel] * 2 + [self.enlarge, self.cancel]
        done = []
        while len(done) < count:
            step = self.random.choice(
                anywhere + [self.elsewhere, self.elsewhere, self.reload] * (not self.model.enlarged)
            )
            if step() is not False:
                done.append(step.__name__)
                self.look(done)
        return done

    def look(self, done):
        model, seen = self.model, self.reader.run(_OBSERVED, self.model.deck)
        cards, known = [Card(*facts) for facts, _ in seen["cards"]], model.lists[model.deck]
        if model.deck == "queue":  # It shows one card, and deals the next only when that is reached.
            known += [card for card in cards if model.positions["queue"] >= len(known)]
            assert cards == [model.card] * bool(cards), done
            assert len({card.path for card in known}) == len(known), done
        else:
            assert cards[: len(known)] == known, done
            known[:] = cards
        model.positions[model.deck] = min(model.positions[model.deck], len(known))
        model.enlarged &= model.card is not None
        assert [words for _, words in seen["cards"]] == list(map(model.words, cards)), done
        if done:
            found, expected = (
                (seen["current"], seen["enlarged"]),
                (model.card.path if model.card else "", model.enlarged),
            )
            assert found == expected, (found, expected, model.deck, done[::-1])

    def key(self):
        action = self.random.choice([*KEYS, "accept", "keep"])
        self.reader.press(self.random.choice([KEYS[action], KEYS[action].upper()]))
        self.model.act(action)

    def move(self):
        step = self.random.choice([-2, -1, 1, 1 if self.model.deck == "queue" else 9])
        self.reader.press((Keys.RIGHT if step > 0 else Keys.LEFT) * abs(step))
        self.model.move(step)

    def undo(self):
        model = self.model
        if model.history and model.history[-1][2] not in model.lists[model.history[-1][1]]:
            return False
        self.reader.press("u")
        if model.history:
            model.said, model.deck, card = model.history.pop()
            model.positions[model.deck] = model.lists[model.deck].index(card)
            model.enlarged &= model.deck != "queue"
        return True

    def click(self, action=None):
        model, cards = self.model, self.model.lists[self.model.deck]
        alone = model.enlarged or model.deck == "queue"
        if not (card := model.card if alone else cards and self.random.choice(cards)):
            return False
        offered = {"accept": card.guess, "keep": card.given, "noClass": True, "drop": True, "clear": model.shown(card)}
        action = action or self.random.choice([name for name, present in offered.items() if present])
        where = f"#{model.deck} .card" + ("" if alone else f":nth-child({1 + cards.index(card)})")
        twice = action in ("accept", "keep") and not alone and self.random.random() < 0.3
        self.reader.click(f'{"#viewer" if model.enlarged else where} [data-action="{action}"]', times=1 + twice)
        model.positions[model.deck] = cards.index(card)
        return model.act(action)

    def relabel(self):
        label = self.random.choice(self.classes)
        if self.model.card and self.random.random() < 0.5:
            self.reader.press("r", label[:2], Keys.ENTER)
        elif self.click("relabel") is False:
            return False
        else:
            self.reader.click(f'#picker [data-name="{label}"]')
        return self.model.act("relabel", label)

    def cancel(self):
        return self.reader.press("r", "red", Keys.ESCAPE) if self.model.card else False

    def enlarge(self):
        if self.model.deck == "queue" or not self.model.card:
            return False
        self.reader.press(Keys.ESCAPE if self.model.enlarged else Keys.ENTER)
        self.model.enlarged = not self.model.enlarged
        return True

    def elsewhere(self):
        """Another tab of the live page, or a search in some deck of a report."""
        deck = self.random.choice(self.decks)
        if self.live:
            self.reader.click(f'#tabs [data-name="{deck}"]')
        else:
            self.reader.search(deck, self.random.choice(["1", "2", "png"]))
        if deck == "queue":
            self.model.deck = deck
        else:
            self.model.start(deck)

    def reload(self):
        """A report returns to its place. The live page deals afresh, and has nothing left to undo."""
        self.reader.reload()
        if self.live:
            deck, self.model.history = self.model.deck, []
            self.model.start("queue")
            self.model.start(deck)
