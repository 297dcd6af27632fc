package main

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

// The chart has a bar for each ratio with a target. Bars start at 1× on a
// logarithmic scale, so a loss points left.
const (
	chartWidth, plotLeft, plotRight = 980, 520, 900
	plotTop, barPitch               = 52, 22
	lowestPower, highestPower       = -2, 7 // of two
)

func chartX(ratio float64) float64 {
	power := min(max(math.Log2(ratio), lowestPower), highestPower)
	return plotLeft + (plotRight-plotLeft)*(power-lowestPower)/(highestPower-lowestPower)
}

func chart(saved *results) string {
	var bars strings.Builder
	y := plotTop
	for _, r := range slices.Concat(speedRows(), fileSystemRows()) {
		for _, t := range r.targets {
			v := t.judge(saved.Rows[r.id])
			if !v.measured {
				continue
			}
			colour := "#d9822b"
			if v.met {
				colour = "#2b6cb0"
			}
			peer := t.peer
			if t.metric == medianLatency || t.metric == tailLatency {
				peer += " " + strings.TrimSuffix(string(t.metric), " ms")
			}
			switch t.subject {
			case "tlogfs-client":
				peer += ", Go client"
			case clientMount.name:
				peer += ", client mount"
			}
			from := min(chartX(1), chartX(v.value))
			to := max(chartX(1), chartX(v.value))
			fmt.Fprintf(&bars, `<text x="10" y="%d">%s</text><text x="%d" y="%[1]d" text-anchor="end">%[4]s</text>`,
				y+12, html.EscapeString(r.id+". "+r.title), plotLeft-10, html.EscapeString(peer))
			fmt.Fprintf(&bars, `<rect x="%.1f" y="%d" width="%.1f" height="14" fill="%s"/>`, from, y+1, to-from, colour)
			fmt.Fprintf(&bars, `<path d="M%.1f %dv18" stroke="#111" stroke-width="2"/>`, chartX(t.factor), y-1)
			fmt.Fprintf(&bars, `<text x="%d" y="%d" text-anchor="end">%s</text>`+"\n", chartWidth-10, y+12, ratioText(v.value))
			y += barPitch
		}
	}
	var out strings.Builder
	fmt.Fprintf(&out, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12" fill="#111">`+"\n", chartWidth, y+10)
	out.WriteString(`<rect width="100%" height="100%" fill="#fff"/>` + "\n")
	out.WriteString(`<text x="10" y="20" font-weight="bold">How many times as good as each peer tlogfs is. A black mark is the target; orange bars miss it.</text>` + "\n")
	for power := lowestPower; power <= highestPower; power++ {
		ratio := math.Exp2(float64(power))
		fmt.Fprintf(&out, `<path d="M%.1f %dV%d" stroke="#ddd"/><text x="%.1[1]f" y="%[4]d" text-anchor="middle">%[5]g×</text>`+"\n", chartX(ratio), plotTop-6, y, plotTop-10, ratio)
	}
	return out.String() + bars.String() + "</svg>\n"
}
