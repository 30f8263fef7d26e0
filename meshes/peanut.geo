// Two lobes and a waist: a spline through points of y^2 = (1 - (x/1.75)^2) (0.49 + k x^2 - m x^4).
SetFactory("OpenCASCADE");
n = 48;
For i In {1:n}
  t = 2 * Pi * (i - 1) / n;
  x = 1.75 * Cos(t);
  Point(i) = {x, Sin(t) * Sqrt(0.49 + 1.85 * x^2 - 0.35 * x^4), 0};
EndFor
Spline(1) = {1:n, 1};
Curve Loop(1) = {1};
Plane Surface(1) = {1};
Physical Curve("wall") = {1};
Physical Surface("domain") = {1};
Mesh.MeshSizeMin = 0.2;
Mesh.MeshSizeMax = 0.2;
Mesh.ElementOrder = 2;
