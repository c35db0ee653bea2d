# Makes survival.json, the answers that tests/evaluate/test_measures.py compares with. Run it in this folder:
#   Rscript survival.R
# The data are survival::gbsg, the German Breast Cancer Study Group trial (R package survival, LGPL >= 2).
suppressMessages({library(survival); library(jsonlite)})

# Months, for heavy ties; events split into two causes by the parity of the patient's number.
d <- transform(gbsg, months = rfstime %/% 30, cause = factor(status * (1 + pid %% 2)))
at <- c(0, 12, 24, 60)
fit <- coxph(Surv(months, status) ~ age + nodes + hormon, d, ties = "efron")
write_json(list(
  survival_version = as.character(packageVersion("survival")),
  at = at,
  kaplan_meier = summary(survfit(Surv(months, status) ~ 1, d), times = at)$surv,
  incidence = summary(survfit(Surv(months, cause) ~ 1, d), times = at)$pstate[, 2],
  log_rank = survdiff(Surv(months, status) ~ hormon, d)$chisq,
  coefficients = unname(coef(fit)),
  errors = unname(sqrt(diag(vcov(fit))))
), "survival.json", digits = 10, auto_unbox = TRUE)
