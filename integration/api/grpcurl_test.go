package api

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func requireProgram(t testing.TB, name string) {
	t.Helper()
	if _, err := exec.LookPath(name); err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
}

func TestGrpcurlAppendsAndReads(t *testing.T) {
	requireProgram(t, "grpcurl")
	c, node := oneNode(t)
	configFor(t, c, "4242")
	certificate := func(name string) []string {
		base := filepath.Join(c.Certs, name)
		return []string{"-cacert", filepath.Join(c.Certs, "ca.crt"), "-cert", base + ".crt", "-key", base + ".key", node.Address()}
	}
	call := func(way []string, method, request string) outcome {
		return execute(t, c.Group().Command("grpcurl", slices.Concat([]string{"-d", request}, way, []string{"tlogfs.v1.Tlogfs/" + method})...), "")
	}
	local := []string{"-plaintext", "unix://" + node.Socket()}

	wantText(t, call(local, "Append", `{"path": "app.log", "create": true, "texts": ["one\n", "two\n"]}`).stdout, `"first": "0"`, `"next": "2"`)
	wantText(t, call(certificate("n1"), "Append", `{"path": "app.log", "records": ["/w=="], "if_next": 2}`).stdout, `"first": "2"`)
	wantEqual(t, string(get(os.ReadFile(node.Path("app.log")))(t)), "one\ntwo\n\xff")

	var got []string
	for responses := json.NewDecoder(strings.NewReader(call(certificate("4242"), "Read", `{"path": "app.log", "record": 1}`).stdout)); responses.More(); {
		var response struct {
			Records []struct{ Record, Text, Data string }
		}
		must(t, responses.Decode(&response))
		for _, r := range response.Records {
			got = append(got, r.Record, r.Text+r.Data)
		}
	}
	wantEqual(t, strings.Join(got, " "), "1 two\n 2 /w==")
	wantText(t, call(certificate("4242"), "Append", `{"path": "app.log", "texts": ["no"]}`).stderr, "PermissionDenied", "DENIED", "user 4242")
}
