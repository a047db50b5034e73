"""In the agent's place: a session folder, and what the application has written to it."""

from dvfs.agent.feed import EVENT, RingFeed
from dvfs.runtime import layout


class Session:
    def __init__(self, folder):
        (folder / layout.NOTES_FILE).touch()
        self.folder, self.feed, self.notes, self.paths = folder, RingFeed(folder), [], {}

    def places(self):
        """Where the threads were after each new event, such as "outer/inner"."""
        news = self.feed.poll()
        self.notes += news.notes
        for note in news.notes:
            if "place" in note:
                parent = self.paths.get((note["lane"], note["parent"]), "")
                self.paths[note["lane"], note["place"]] = f"{parent}/{note['name']}".lstrip("/")
        return [
            self.paths.get((number, code >> layout.PLACE_SHIFT), "")
            for number, records in news.events
            for _, code in EVENT.iter_unpack(records)
            if code & layout.KIND_MASK in (layout.ENTER, layout.EXIT)
        ]

    def noted(self, key):
        self.places()
        return [note[key] for note in self.notes if key in note]
