package tierprom_test

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/prometheus/client_golang/prometheus"
	"go.yaml.in/yaml/v3"

	"github.com/tiercache/tiercache/metrics/tierprom"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/metricstest"
)

func promtool(args ...string) {
	GinkgoHelper()
	out, err := exec.Command(cmp.Or(os.Getenv("PROMTOOL"), "promtool"), args...).CombinedOutput()
	Expect(err).NotTo(HaveOccurred(), "%s\nmake test installs promtool if it is missing.", out)
}

// parse reads YAML, of which JSON is a part.
func parse[T any](path string) (file T) {
	GinkgoHelper()
	Expect(yaml.Unmarshal(Must(os.ReadFile(path)), &file)).To(Succeed())
	return file
}

// exported returns the labels of each series that a scrape yields, Prometheus's own included.
func exported() map[string][]string {
	GinkgoHelper()
	f, registry := metricstest.Start(), prometheus.NewRegistry()
	registry.MustRegister(tierprom.NewCollector(f.Client))
	f.Play(context.Background())
	changes := metricstest.NewFeed()
	prometheus.WrapRegistererWith(prometheus.Labels{"feed": "players"}, registry).MustRegister(tierprom.NewFeedCollector(changes))
	metricstest.PlayFeed(changes)

	series := map[string][]string{masterDown: {"job", "instance", "master"}}
	for _, family := range Must(registry.Gather()) {
		name, labels := family.GetName(), []string{"job", "instance"}
		for _, label := range family.GetMetric()[0].GetLabel() {
			labels = append(labels, label.GetName())
		}
		if family.GetMetric()[0].GetHistogram() == nil {
			series[name] = labels
		} else {
			series[name+"_sum"], series[name+"_count"], series[name+"_bucket"] = labels, labels, append(labels, "le")
		}
	}
	return series
}

var (
	selector = regexp.MustCompile(`(tiercache\w*)(?:\{(.*?)\})?`)
	matcher  = regexp.MustCompile(`(\w+)[=!]~?=?"`)
	grouping = regexp.MustCompile(`by \((.*?)\)|\{\{ *(?:\$labels\.)?(\w+) *\}\}`)
	word     = regexp.MustCompile(`\w+`)
)

// expectExported checks the names in a query, and the labels in it and in the text that shows its result.
func expectExported(series map[string][]string, query, text string) {
	GinkgoHelper()
	selectors := selector.FindAllStringSubmatch(query, -1)
	Expect(selectors).NotTo(BeEmpty(), query)
	for _, s := range selectors {
		Expect(series).To(HaveKey(s[1]), query)
		for _, m := range matcher.FindAllStringSubmatch(s[2], -1) {
			Expect(series[s[1]]).To(ContainElement(m[1]), query)
		}
		for _, g := range grouping.FindAllStringSubmatch(query+text, -1) {
			Expect(series[s[1]]).To(ContainElements(word.FindAllString(g[1]+g[2], -1)), query)
		}
		text = "" // a result has the labels of its first operand
	}
}

type rule struct {
	Alert, Expr string
	Annotations struct{ Summary string }
}

var _ = Describe("the alerts", func() {
	var rules []rule
	BeforeEach(func() {
		rules = parse[struct{ Groups []struct{ Rules []rule } }]("alerts.yml").Groups[0].Rules
		Expect(rules).NotTo(BeEmpty())
	})

	It("each fire at the default scrape interval, and stay quiet otherwise", func() {
		type check struct {
			Alertname string
			Firing    []any `yaml:"exp_alerts"`
		}
		type cases struct {
			Tests []struct {
				Interval string
				Checks   []check `yaml:"alert_rule_test"`
			}
		}
		var checks []check
		for _, test := range parse[cases]("testdata/alerts_test.yml").Tests {
			Expect(test.Interval).To(Equal("1m"))
			checks = append(checks, test.Checks...)
		}
		for _, r := range rules {
			Expect(checks).To(ContainElement(And(HaveField("Alertname", r.Alert), HaveField("Firing", BeEmpty()))))
			Expect(checks).To(ContainElement(And(HaveField("Alertname", r.Alert), HaveField("Firing", Not(BeEmpty())))))
		}
		promtool("test", "rules", "testdata/alerts_test.yml")
	})

	It("use only what is exported, and are all in the manual", func() {
		series, manual := exported(), string(Must(os.ReadFile("../../docs/monitoring.md")))
		for _, r := range rules {
			expectExported(series, r.Expr, r.Annotations.Summary)
			Expect(manual).To(ContainSubstring("`" + r.Alert + "`"))
		}
	})
})

var _ = Describe("the dashboard", func() {
	type target struct {
		Expr   string
		Legend string `yaml:"legendFormat"`
	}
	type dashboard struct {
		Panels     []struct{ Targets []target }
		Templating struct {
			List []struct{ Type, Query string }
		}
	}
	var targets []target
	BeforeEach(func() {
		Expect(json.Valid(Must(os.ReadFile("dashboard.json")))).To(BeTrue())
		targets = nil
		for _, panel := range parse[dashboard]("dashboard.json").Panels {
			Expect(panel.Targets).NotTo(BeEmpty())
			targets = append(targets, panel.Targets...)
		}
	})

	It("asks only for what is exported, and shows all of it", func() {
		series, asked := exported(), ""
		for _, t := range targets {
			expectExported(series, t.Expr, t.Legend)
			asked += t.Expr
		}
		for _, variable := range parse[dashboard]("dashboard.json").Templating.List {
			if variable.Type == "query" {
				words := word.FindAllString(variable.Query, -1)
				expectExported(series, variable.Query, "{{"+words[len(words)-1]+"}}")
			}
		}
		for name := range series {
			Expect(asked).To(ContainSubstring(name + "{"))
		}
	})

	It("has queries that Prometheus can parse", func() {
		var rules []map[string]string
		for _, t := range targets {
			rules = append(rules, map[string]string{"record": "panel", "expr": strings.ReplaceAll(t.Expr, "$window", "5m")})
		}
		file := filepath.Join(GinkgoT().TempDir(), "queries.yml")
		groups := map[string]any{"groups": []any{map[string]any{"name": "dashboard", "rules": rules}}}
		Expect(os.WriteFile(file, Must(yaml.Marshal(groups)), 0o600)).To(Succeed())
		promtool("check", "rules", "--lint=none", file)
	})
})
