// Command bench measures tlogfs beside its peers. Run it through
// scripts/bench.sh, which installs them.
//
// A row is one kind of work, with targets. Its contenders take turns at it for
// some rounds, and each turn gives a sample. Most contenders are a workload
// (workload.go) applied to a system (system.go), so a new system or client is
// one file and a line in a table of rows (rows.go).
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

type options struct {
	rows, systems string
	duration      time.Duration
	rounds        int
	shrink        int
	dir           string
	resultsPath   string
	profileDir    string
	docs          bool
	listSystems   bool
}

func main() {
	var opts options
	flag.StringVar(&opts.rows, "rows", "speed,everyday,scale", "rows and groups of rows to measure, or all, or none")
	flag.StringVar(&opts.systems, "systems", "all", "systems (tlogfs, nats, redis, kafka, gluster, minio, file, limit) or contenders (such as tlogfs-leader) to measure")
	flag.DurationVar(&opts.duration, "duration", time.Second, "length of a timed turn")
	flag.IntVar(&opts.rounds, "rounds", 5, "turns for each contender")
	flag.IntVar(&opts.shrink, "shrink", 1, "divide fixed sizes by this, for a trial; the results are not saved")
	flag.StringVar(&opts.dir, "dir", os.TempDir(), "a directory on the disk to measure")
	flag.StringVar(&opts.resultsPath, "results", "bench-results.json", "the file in which results accumulate")
	flag.StringVar(&opts.profileDir, "profile", "", "a directory for a CPU profile of each tlogfs node and client mount, taken in extra turns")
	flag.BoolVar(&opts.docs, "docs", false, "afterwards, rewrite the generated part of "+docsPath+" from all saved results")
	flag.BoolVar(&opts.listSystems, "list-systems", false, "only print the systems that the other flags select")
	nullMount := flag.String(nullFSFlag, "", "only serve the do-nothing file system at this directory")
	flag.Usage = usage
	flag.Parse()

	var err error
	if *nullMount != "" {
		err = serveNullFS(*nullMount)
	} else {
		err = run(opts)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func usage() {
	flag.PrintDefaults()
	fmt.Fprintln(os.Stderr, "\nGroups and rows:")
	for _, g := range groups() {
		fmt.Fprintln(os.Stderr, " ", g.name)
		for _, r := range g.rows {
			fmt.Fprintf(os.Stderr, "    %-15s %s\n", r.id, r.title)
		}
	}
}

func run(opts options) error {
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q", flag.Arg(0))
	}
	if opts.rounds < 1 || opts.shrink < 1 || opts.shrink > 100 || opts.duration < 100*time.Millisecond {
		return errors.New("-rounds must be at least 1, -shrink 1 to 100, and -duration at least 100ms")
	}
	rows, err := selectRows(strings.Split(opts.rows, ","), strings.Split(opts.systems, ","))
	if err != nil {
		return err
	}
	if opts.listSystems {
		fmt.Println(strings.Join(systemsOf(rows), " "))
		return nil
	}
	saved, err := loadResults(opts.resultsPath)
	if err != nil {
		return err
	}
	b, err := newBench(opts)
	if err != nil {
		return err
	}
	var failures []error
	for _, r := range rows {
		fmt.Printf("\n== %s: %s\n", r.id, r.title)
		measured, err := b.measure(r)
		if err != nil {
			fmt.Println("failed:", err)
			failures = append(failures, fmt.Errorf("row %s: %w", r.id, err))
			continue
		}
		printRow(os.Stdout, r, measured)
		if opts.shrink == 1 {
			saved.merge(r.id, measured, b.settings)
			if err := saved.save(opts.resultsPath); err != nil {
				return err
			}
		}
	}
	if opts.docs && len(failures) == 0 {
		return writeDocs(docsPath, saved)
	}
	return errors.Join(failures...)
}

// selectRows returns the named rows, holding only the named contenders.
func selectRows(rowNames, systemNames []string) ([]row, error) {
	known := map[string]bool{"row all": true, "row none": true, "system all": true}
	wanted := func(kind string, asked []string, names ...string) bool {
		for _, name := range names {
			known[kind+" "+name] = true
		}
		return slices.ContainsFunc(asked, func(name string) bool { return name == "all" || slices.Contains(names, name) })
	}
	var selected []row
	for _, g := range groups() {
		for _, r := range g.rows {
			r.contenders = slices.DeleteFunc(r.contenders, func(c contender) bool {
				return !wanted("system", systemNames, c.name, c.system())
			})
			if wanted("row", rowNames, r.id, g.name) && len(r.contenders) > 0 {
				selected = append(selected, r)
			}
		}
	}
	for kind, names := range map[string][]string{"row": rowNames, "system": systemNames} {
		for _, name := range names {
			if !known[kind+" "+name] {
				return nil, fmt.Errorf("there is no %s %q; see -help", kind, name)
			}
		}
	}
	if len(selected) == 0 && !slices.Contains(rowNames, "none") {
		return nil, errors.New("none of those systems takes part in those rows")
	}
	return selected, nil
}

func systemsOf(rows []row) []string {
	var systems []string
	for _, r := range rows {
		for _, c := range r.contenders {
			systems = append(systems, c.system())
		}
	}
	slices.Sort(systems)
	return slices.Compact(systems)
}
