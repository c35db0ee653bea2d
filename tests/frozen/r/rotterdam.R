# Makes rotterdam.json, the answers that tests/reference/test_against_r.py compares with. Run it in this folder:
#   Rscript rotterdam.R
# The data are survival::rotterdam, the Rotterdam tumour bank (R package survival, LGPL >= 2).
suppressMessages({library(survival); library(nnet); library(flexsurv); library(jsonlite)})

d <- transform(rotterdam, decade = pmin(pmax(age %/% 10, 3), 7), grade = factor(grade))

# Tumour size given the rest, with an interaction.
multinomial <- multinom(size ~ decade + grade + meno * hormon, d, reltol = 1e-15, maxit = 5000, trace = FALSE)
cells <- unique(d[c("decade", "grade", "meno", "hormon")])
sizes <- cbind(cells, predict(multinomial, cells, "probs"))

# A piecewise-constant hazard. A recorded day t ends follow-up in the middle of that day; those who are
# censored on the last day are at risk through the whole of it.
edges <- c(min(d$dtime), 300, 600, 900, 1200, 1600, 2000, 2500, 3000, 4000, max(d$dtime) + 1)
d$stop <- ifelse(d$dtime == max(d$dtime) & d$death == 0, d$dtime + 1, d$dtime + 0.5)
d$start <- edges[1]
split <- survSplit(Surv(start, stop, death) ~ decade + grade + meno + hormon + size, d,
                   cut = head(edges[-1], -1), episode = "interval")
poisson <- glm(death ~ 0 + factor(interval) + decade + grade + size + meno * hormon + offset(log(stop - start)),
               poisson, split, control = list(epsilon = 1e-12))

# A Royston-Parmar model with five degrees of freedom.
spline <- flexsurvspline(Surv(dtime, death) ~ age + grade + size + hormon, data = d, k = 4)
profiles <- expand.grid(age = c(40, 55, 70), grade = factor(2:3), size = levels(d$size), hormon = 0:1)
curves <- summary(spline, newdata = profiles, t = 365 * c(1, 2, 5, 10), ci = FALSE, tidy = TRUE)

versions <- sapply(c("base", "survival", "nnet", "flexsurv"), function(p) as.character(packageVersion(p)))
write_json(list(versions = as.list(versions), sizes = sizes, edges = edges, hazard = as.list(coef(poisson)),
                survival = curves),
           "rotterdam.json", digits = 8, auto_unbox = TRUE, dataframe = "columns")
