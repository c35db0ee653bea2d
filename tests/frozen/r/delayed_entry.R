# Makes delayed_entry.json, the answers that tests/reference/test_delayed_entry.py compares with. Run it in this folder:
#   Rscript delayed_entry.R
# The data are survival::mgus2, the Mayo Clinic's monoclonal gammopathy cohort (R package survival, LGPL >= 2).
suppressMessages({library(survival); library(jsonlite)})

# Age in months is the time scale, so entries and deaths are often tied.
d <- transform(subset(mgus2, age >= 55 & !is.na(hgb)), start = 12 * age, stop = 12 * age + futime, male = sex == "M")
d$cause <- factor(d$death * (1 + d$pstat))
at <- 12 * c(60, 70, 80, 90)
fit <- coxph(Surv(start, stop, death) ~ male + hgb, d, ties = "efron")
edges <- 12 * c(55, 70, 80, 90, 130)
split <- survSplit(Surv(start, stop, death) ~ male, d, cut = edges[2:4], episode = "interval")
rates <- glm(death ~ 0 + factor(interval) + as.numeric(male) + offset(log(stop - start)), poisson, split)
write_json(list(
  survival_version = as.character(packageVersion("survival")),
  at = at,
  at_risk = sapply(at, function(t) sum(d$start < t & t <= d$stop)),
  kaplan_meier = summary(survfit(Surv(start, stop, death) ~ 1, d), times = at)$surv,
  incidence = summary(survfit(Surv(start, stop, cause) ~ 1, d, id = id), times = at)$pstate[, 2],
  log_rank = coxph(Surv(start, stop + id / 1e4, death) ~ male, d, timefix = FALSE)$score,  # the same test, without ties
  coefficients = unname(coef(fit)),
  errors = unname(sqrt(diag(vcov(fit)))),
  edges = edges,
  log_rates = unname(coef(rates))
), "delayed_entry.json", digits = 10, auto_unbox = TRUE)
