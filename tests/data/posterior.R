# Writes posterior.json: means and SDs from long runs of R's sampler. Run it in this folder.
suppressMessages({library(BayesFactor); library(jsonlite)})
set.seed(1)
run <- function(data, path, factors, formula, random = NULL) {
  frame <- read.csv(path)
  frame[factors] <- lapply(frame[factors], factor)
  draws <- lmBF(as.formula(formula), frame, whichRandom = random, posterior = TRUE, iterations = 5e5, progress = FALSE)
  # The g's have no finite variance, so their logs are compared.
  is_g <- startsWith(colnames(draws), "g_")
  draws[, is_g] <- log(draws[, is_g])
  list(data = unbox(data), factors = factors, formula = unbox(formula), random = as.character(random),
       columns = colnames(draws), mean = unname(colMeans(draws)), sd = unname(apply(draws, 2, sd)))
}
write_json(list(
  run("puzzles", "../../bayesfactor_py/datasets/puzzles.csv", c("ID", "shape", "color"), "RT ~ shape*color + ID", "ID"),
  run("ToothGrowth", "ToothGrowth.csv", c("supp", "dose"), "len ~ supp*dose"),
  run("mtcars", "mtcars.csv", c("am", "cyl"), "mpg ~ wt + am + hp + cyl"),
  run("mtcars", "mtcars.csv", c("am", "cyl"), "mpg ~ wt*am + hp + cyl")
), "posterior.json", digits = 5)
