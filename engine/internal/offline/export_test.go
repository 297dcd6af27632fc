package offline

// UseJournalBytes makes stores open with a small journal, until restore is called.
func UseJournalBytes(bytes int) (restore func()) {
	journalBytes = bytes
	return func() { journalBytes = 0 }
}
