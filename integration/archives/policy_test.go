package archives

import (
	"fmt"
	"io"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/tlogfs/tlogfs/integration/cluster"
	"github.com/tlogfs/tlogfs/integration/stores"
)

// documentedPolicy returns the policy in the manual, for a prefix of the tests' bucket.
func documentedPolicy(t *testing.T, prefix string) string {
	manual, err := os.ReadFile("../../docs/archives.md")
	cluster.Must(t, err)
	_, policy, _ := strings.Cut(string(manual), "```json")
	policy, _, _ = strings.Cut(policy, "```")
	return strings.NewReplacer(":::logs/prod", ":::"+stores.Bucket+"/"+prefix, ":::logs", ":::"+stores.Bucket).Replace(policy)
}

func TestTheDocumentedS3PolicyIsEnough(t *testing.T) {
	t.Parallel()
	for _, mayDelete := range []bool{true, false} {
		t.Run(fmt.Sprint("delete=", mayDelete), func(t *testing.T) {
			s := s3Store(t)
			policy := documentedPolicy(t, path.Base(pathOf(t, s.root)))
			if !mayDelete {
				policy = strings.Replace(policy, `, "s3:DeleteObject"`, "", 1)
			}
			user, err := minioServer(t).AddUser(policy)
			stores.Require(t, err)
			// With no region the client asks for the bucket's, which the policy does not allow.
			s.root, _, _ = strings.Cut(s.root, "&region=")
			s.env = append(user.Env(), "AWS_REGION=", "AWS_DEFAULT_REGION=")
			c := s.start(t, 1)
			n := c.Nodes[0]

			cluster.Must(t, os.Mkdir(n.Path("tree"), 0o755))
			cluster.SetAttrs(t, n.Path("tree"), "archive-on-close=default")
			names := rotateSeries(t, n, "tree/log", 2)
			awaitArchived(t, c, n, names[1])
			oldest := awaitArchived(t, c, n, names[0])
			const records = "day 0\nand more\n"
			cluster.Must(t, cluster.Holds(n.Path(names[0]), records)())
			n.MustCLI(t, "export", n.Path(names[0]), s.root, "--wait")
			s.output(t, n, "restore", oldest, n.Path("restored"))
			cluster.Must(t, cluster.Holds(n.Path("restored"), records)())
			backup := strings.TrimSpace(n.MustCLI(t, "export", n.Path("tree"), s.root))
			s.output(t, n, "restore", backup, n.Path("copy"))
			cluster.Must(t, cluster.Holds(n.Path("copy/log.0"), records)())

			if !mayDelete {
				cluster.WantText(t, s.run(n, io.Discard, "archive", "rm", oldest), "access denied")
				return
			}
			before := len(s.list(t, n, s.root))
			cluster.SetAttrs(t, n.Path(names[0]), "expire.after=1ms")
			cluster.Eventually(t, func() error {
				var listing strings.Builder
				err := s.run(n, &listing, "archive", "ls", "--json", s.root)
				if left := strings.Count(listing.String(), "\n"); left != before-1 {
					return fmt.Errorf("there are %d archives, and there were %d", left, before)
				}
				return err
			})
			s.output(t, n, "archive", "verify", s.root, "--seal", cluster.Attr(t, n.Path(names[1]), "seal"))
		})
	}
}
