package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	docsPath    = "docs/performance.md"
	chartName   = "performance.svg"
	beginMarker = "<!-- bench:begin -->"
	endMarker   = "<!-- bench:end -->"
)

// writeDocs replaces what is between the markers of a page, and the chart beside it.
func writeDocs(path string, saved *results) error {
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(page), beginMarker)
	_, after, ok := strings.Cut(rest, endMarker)
	if !ok {
		return fmt.Errorf("%s needs the lines %s and %s", path, beginMarker, endMarker)
	}
	if err := os.WriteFile(filepath.Join(filepath.Dir(path), chartName), []byte(chart(saved)), 0o644); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(before+beginMarker+"\n"+markdown(saved)+endMarker+after), 0o644)
}

func markdown(saved *results) string {
	var out strings.Builder
	fmt.Fprintf(&out, "## Targets\n\n![How many times as good as each peer tlogfs is, beside each target](%s)\n\n", chartName)
	targets := [][]string{{"Row", "Work", "Compared", "Target", "Reached", "Result"}}
	for _, g := range groups() {
		for _, r := range g.rows {
			for _, t := range r.targets {
				targets = append(targets, append([]string{r.id, r.title}, t.cells(t.judge(saved.Rows[r.id]))...))
			}
		}
	}
	writeTable(&out, targets)
	for _, g := range groups() {
		fmt.Fprintf(&out, "## %s\n\nEach figure is the median of its rounds, with the lowest and highest.\n\n", g.title)
		for _, r := range g.rows {
			if measured := saved.Rows[r.id]; measured != nil {
				fmt.Fprintf(&out, "### %s: %s\n\n", r.id, r.title)
				writeTable(&out, figureTable(r, measured))
			}
		}
	}
	out.WriteString("## Conditions\n\n")
	writeTable(&out, conditions(saved))
	settings := [][]string{{"Contender", "Settings"}}
	for _, name := range slices.Sorted(maps.Keys(saved.Settings)) {
		settings = append(settings, []string{name, saved.Settings[name]})
	}
	writeTable(&out, settings)
	return out.String()
}

// conditions has a line for each set of rows that were measured alike.
func conditions(saved *results) [][]string {
	rowIDs := map[string][]string{}
	for _, g := range groups() {
		for _, r := range g.rows {
			for _, measured := range saved.Rows[r.id] {
				key := fmt.Sprintf("%s\t%s\t%d\t%g s", measured.Run.Format(time.DateOnly), measured.Machine, len(measured.Samples), measured.TurnSeconds)
				rowIDs[key] = slices.Compact(append(rowIDs[key], r.id))
			}
		}
	}
	table := [][]string{{"Date", "Machine", "Rounds", "Timed turn", "Rows"}}
	for _, key := range slices.Sorted(maps.Keys(rowIDs)) {
		table = append(table, append(strings.Split(key, "\t"), strings.Join(rowIDs[key], ", ")))
	}
	return table
}

func writeTable(out *strings.Builder, table [][]string) {
	for i, line := range table {
		fmt.Fprintf(out, "| %s |\n", strings.Join(line, " | "))
		if i == 0 {
			fmt.Fprintf(out, "|%s\n", strings.Repeat("---|", len(line)))
		}
	}
	out.WriteString("\n")
}
