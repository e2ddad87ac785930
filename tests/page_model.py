"""What a report's keys and clicks are meant to do, said as simply as possible, and a random person who tries them."""

from selenium.webdriver import Keys

PAGE = 24
_OBSERVED = """
const text = (selector, within = document) => within.querySelector(selector)?.textContent ?? null;
const cards = (deck) => [...deck.querySelectorAll(".card")].map((card) =>
  [text(".path", card), text(".verdict", card), Boolean(card.dataset.state) && !card.querySelector(".unsaved").hidden]);
const deck = document.activeElement.closest(".deck");
return {
  decks: Object.fromEntries([...document.querySelectorAll(".deck")].map((each) => [each.id, cards(each)])),
  current: text("#viewer[open] .path") ?? (deck && text(".current .path", deck)),
  enlarged: document.getElementById("viewer").open,
  tally: text("#tally"),
};"""


class PageModel:
    def __init__(self, decks, classes):
        self.decks, self.classes, self.active, self.enlarged = decks, classes, next(iter(decks)), False
        self.chosen, self.saved, self.history = {}, {}, []
        self.filters, self.lists, self.positions, self.shown = {}, {}, {}, {}
        for deck in decks:
            self.filter(deck)
        self.active = next(iter(decks))

    @property
    def card(self):
        return [*self.lists[self.active], None][self.positions[self.active]]

    def filter(self, deck, pair=None, unreviewed=False):
        self.active, self.filters[deck], self.shown[deck] = deck, (pair, unreviewed), 0
        cards = [card for card in self.decks[deck] if pair in (None, (card.given, card.suggested))]
        self.lists[deck] = [card for card in cards if not (unreviewed and card.path in self.chosen)]
        self.move_to(0)

    def move_to(self, position):
        self.positions[self.active] = position = min(max(position, 0), len(self.lists[self.active]))
        self.shown[self.active] = max(self.shown[self.active], PAGE * (1 + position // PAGE))
        self.enlarged &= self.card is not None

    def change(self, labels, card):
        after = {path: label for path, label in (self.chosen | labels).items() if label is not None}
        if after != self.chosen:
            self.history.append((self.chosen, self.active, card))
            self.chosen = after

    def act(self, action, by_key, label=None):
        if card := self.card:
            label = {"accept": card.suggested or None, "keep": card.given or None, "drop": ""}.get(action, label)
            if action == "clear" or label is not None:
                self.change({card.path: label}, card)
                self.move_to(self.positions[self.active] + (action != "clear" and (by_key or self.enlarged)))

    def undo(self):
        if self.history:
            self.chosen, deck, card = self.history.pop()
            if card:
                self.active = deck
                if card not in self.lists[deck]:
                    self.filter(deck)
                self.move_to(self.lists[deck].index(card))

    def reload(self):
        """Reviewed cards now leave a view of the unreviewed, and the next one that stays becomes the current one."""
        active, enlarged = self.active, self.enlarged
        for deck, cards in self.decks.items():
            self.active, shown = deck, min(self.shown[deck], len(self.lists[deck]))
            passed = cards[: cards.index(self.card)] if self.card else cards
            self.filter(deck, *self.filters[deck])
            self.shown[deck] = max(shown, PAGE)
            self.move_to(sum(card in passed for card in self.lists[deck]))
        self.active = active
        self.enlarged = enlarged and self.card is not None

    def visible(self, deck):
        return self.lists[deck][: self.shown[deck]]

    def expected(self):
        def state(card):
            label = self.chosen.get(card.path)
            words = {None: "", card.given: "Kept", "": "Dropped"}.get(label, f"Now {label}" if card.given else label)
            return [card.path, words, label is not None and label != self.saved.get(card.path)]

        count = len(self.chosen)
        unsaved = sum(self.chosen.get(path) != self.saved.get(path) for path in self.chosen | self.saved)
        return {
            "decks": {deck: list(map(state, self.visible(deck))) for deck in self.decks},
            "current": self.card and self.card.path,
            "enlarged": self.enlarged,
            "tally": f"{count} choice{'s' * (count != 1)}, {f'{unsaved} unsaved' if unsaved else 'all saved'}.",
        }


class RandomPerson:
    """Each step is done to the page and to its model. It returns False if it cannot be done at the moment."""

    def __init__(self, reader, model, random):
        self.reader, self.model, self.random = reader, model, random

    def steps(self, count):
        anywhere = [self.key] * 8 + [self.move] * 2 + [self.undo] * 2 + [self.click] * 3 + [self.relabel] * 2
        anywhere += [self.enlarge, self.reload, self.cancel]
        on_the_page = [self.filter, self.filter, self.accept_all, self.accept_all, self.clear_all, self.save]
        done = []
        while len(done) < count:
            step = self.random.choice(anywhere if self.model.enlarged else anywhere + on_the_page)
            if step() is not False:
                done.append(step.__name__)
                assert self.reader.run(_OBSERVED) == self.model.expected(), done
        return done

    def key(self):
        action = self.random.choice(["accept", "accept", "keep", "drop", "clear"])
        self.reader.press(self.random.choice([action[0], action[0].upper()]))
        self.model.act(action, by_key=True)

    def move(self):
        step = self.random.choice([-2, -1, 1, 9])
        self.reader.press((Keys.RIGHT if step > 0 else Keys.LEFT) * abs(step))
        for _ in range(abs(step)):
            self.model.move_to(self.model.positions[self.model.active] + (1 if step > 0 else -1))

    def undo(self):
        if self.model.history and self.random.random() < 0.3:
            self.reader.click("#viewer-undo" if self.model.enlarged else "#undo")
        else:
            self.reader.press("u")
        self.model.undo()

    def click(self, action=None):
        model, deck = self.model, self.random.choice(list(self.model.decks))
        if not (model.enlarged or model.visible(deck)):
            return False
        card = model.card if model.enlarged else self.random.choice(model.visible(deck))
        offered = {"accept": card.suggested, "keep": card.given, "drop": True, "clear": card.path in model.chosen}
        action = action or self.random.choice([name for name, present in offered.items() if present])
        where = "#viewer" if model.enlarged else f"#{deck} .card:nth-child({1 + model.lists[deck].index(card)})"
        twice = action != "clear" and self.random.random() < 0.3
        self.reader.click(f'{where} [data-action="{action}"]', times=1 + twice)
        if not model.enlarged:
            model.active = deck
            model.move_to(model.lists[deck].index(card))
        return model.act(action, by_key=False)

    def relabel(self):
        label = self.random.choice(self.model.classes)
        if self.model.card and self.random.random() < 0.5:
            self.reader.press("r", label[:2], Keys.ENTER)
            return self.model.act("relabel", True, label)
        if self.click("relabel") is False:
            return False
        self.reader.click('#picker [role="option"]', self.model.classes.index(label))
        return self.model.act("relabel", False, label)

    def cancel(self):
        return self.reader.press("r", "red", Keys.ESCAPE) if self.model.card else False

    def enlarge(self):
        if not (self.model.enlarged or self.reader.run("return document.activeElement.matches('.card')")):
            return False
        self.reader.press(Keys.ESCAPE if self.model.enlarged else Keys.ENTER)
        self.model.enlarged = not self.model.enlarged
        return True

    def reload(self):
        self.reader.reload()
        self.model.reload()

    def filter(self):
        pair, unreviewed = self.model.filters["labels"]
        if self.random.random() < 0.4:
            self.reader.click("#labels .unreviewed")
            return self.model.filter("labels", pair, not unreviewed)
        card = self.random.choice(self.model.decks["labels"])
        new = None if card.given == card.suggested or self.random.random() < 0.4 else (card.given, card.suggested)
        if new == pair:
            return False
        self.reader.select("#labels .filter", " → ".join(new) if new else "All")
        return self.model.filter("labels", new, unreviewed)

    def accept_all(self):
        cards = [card for card in self.model.visible("labels") if card.path not in self.model.chosen]
        cards = [card for card in cards if card.mark == "flagged"]
        if not (cards and self.model.filters["labels"][0]):
            return False
        self.reader.click("#labels .accept-all")
        self.model.active = "labels"
        return self.model.change({card.path: card.suggested for card in cards}, cards[0])

    def clear_all(self):
        if not self.model.chosen:
            return False
        self.reader.click("#clear-all")
        return self.model.change(dict.fromkeys(self.model.chosen), None)

    def save(self):
        if not self.model.chosen:
            return False
        rows = self.reader.save().read_text("utf-8-sig").splitlines()
        rows = [row.rpartition(",")[0] for row in rows]
        assert sorted(rows) == sorted(["path,label", *map(",".join, self.model.chosen.items())])
        self.model.saved = self.model.chosen
        return True
