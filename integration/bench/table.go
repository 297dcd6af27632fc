package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
)

// figure keeps three significant digits.
func figure(value float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', 3, 64), 64)
	return humanize.Commaf(rounded)
}

// ratioText rounds down, so that a near miss never reads as the target itself.
func ratioText(ratio float64) string { return fmt.Sprintf("%.2f×", math.Floor(ratio*100)/100) }

func (v verdict) ratioText() string {
	if v.lowest == v.highest {
		return ratioText(v.value)
	}
	return fmt.Sprintf("%s (%.2f–%.2f)", ratioText(v.value), v.lowest, v.highest)
}

func (s summary) String() string {
	if s.lowest == s.highest {
		return figure(s.median)
	}
	return fmt.Sprintf("%s (%s–%s)", figure(s.median), figure(s.lowest), figure(s.highest))
}

// figureTable returns a heading, then a line for each contender with results.
func figureTable(r row, measured rowResults) [][]string {
	table := [][]string{{""}}
	for _, m := range r.metrics {
		table[0] = append(table[0], string(m))
	}
	table[0] = append(table[0], "notes")
	for _, c := range r.contenders {
		if measured[c.name] == nil {
			continue
		}
		line := []string{c.name}
		for _, m := range r.metrics {
			cell := ""
			if s, ok := measured[c.name].summarize(m); ok {
				cell = s.String()
			}
			line = append(line, cell)
		}
		table = append(table, append(line, notes(r, c, measured)))
	}
	return table
}

// notes gives a tlogfs contender's share of the row's limit, a peer's ratio, and what the turns remarked.
func notes(r row, c contender, measured rowResults) string {
	var notes []string
	for _, other := range r.contenders {
		if c.system() == "tlogfs" && other.system() == "limit" {
			if v := beats(c.name, other.name, r.metrics[0], 1).judge(measured); v.measured {
				notes = append(notes, fmt.Sprintf("%.0f%% of %s", 100*v.value, other.name))
			}
		}
	}
	if first := r.contenders[0]; first.system() == "tlogfs" && c.system() != "tlogfs" && c.system() != "limit" {
		if v := beats(first.name, c.name, r.metrics[0], 1).judge(measured); v.measured {
			notes = append(notes, fmt.Sprintf("%s is %s as fast", first.name, ratioText(v.value)))
		}
	}
	for _, s := range measured[c.name].Samples {
		if s.Note != "" && !slices.Contains(notes, s.Note) {
			notes = append(notes, s.Note)
		}
	}
	return strings.Join(notes, "; ")
}

// cells returns what is compared, the target, the figure reached, and the verdict.
func (t target) cells(v verdict) []string {
	cells := []string{string(t.metric), "at most " + figure(t.bound), figure(v.value), "**missed**"}
	if t.peer != "" {
		cells = []string{fmt.Sprintf("%s against %s, %s", t.subject, t.peer, t.metric), figure(t.factor) + "×", v.ratioText(), cells[3]}
	}
	if v.met {
		cells[3] = "met"
	}
	if v.apart {
		cells[3] += ", in separate runs"
	}
	if !v.measured {
		cells[2], cells[3] = "", "not measured"
	}
	return cells
}

func printRow(out io.Writer, r row, measured rowResults) {
	columns := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, line := range figureTable(r, measured) {
		fmt.Fprintln(columns, strings.Join(line, "\t"))
	}
	columns.Flush()
	for _, t := range r.targets {
		if v := t.judge(measured); v.measured {
			cells := t.cells(v)
			fmt.Fprintf(out, "%s: %s, target %s: %s\n", cells[0], cells[2], cells[1], cells[3])
		}
	}
}
